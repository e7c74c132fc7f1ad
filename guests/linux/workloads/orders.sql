-- Fills and indexes two tables, then joins, updates and summarises them. ROWS stands for the size.

CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, region INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, amount INTEGER, note TEXT);
CREATE INDEX orders_by_customer ON orders (customer);

INSERT INTO customers
SELECT value, printf('customer %08x', value * 2654435761 % 4294967296), value * 7 % 50
FROM generate_series(0, ROWS / 4);

INSERT INTO orders
SELECT value, value * 48271 % (ROWS / 4 + 1), value * 16807 % 1000, printf('%064d', value)
FROM generate_series(1, ROWS);

UPDATE orders SET amount = amount + 5
WHERE customer IN (SELECT id FROM customers WHERE region < 10);
DELETE FROM orders WHERE amount % 7 = 0;

SELECT region, count(*), sum(amount), min(name)
FROM orders JOIN customers ON customers.id = orders.customer
GROUP BY region ORDER BY 3 DESC, 1 LIMIT 3;
