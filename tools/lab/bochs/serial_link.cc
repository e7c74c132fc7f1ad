// The serial port's socket. The emulator ends when its client goes.
//
// With LAB_LOCKSTEP set, output is sent in ticks and the machine stands still until each is
// answered, so input arrives at an emulated time that does not depend on the host's speed:
//
//   tick     u64 emulated nanoseconds, u32 length, output     (little-endian)
//   answer   u32 length, input
//
// Otherwise bytes flow freely, and an idle machine is slowed to real time.
#include "processor.h"

#include <chrono>
#include <deque>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <thread>

namespace lab
{
namespace
{

constexpr std::chrono::microseconds SLICE(1000);
constexpr unsigned SLICES_BETWEEN_QUIET_TICKS = 10;

bool lockstep;
int client = -1;
std::string output;
std::deque<uint8_t> input;
unsigned quiet_slices;

void adopt(int socket)
{
    const int on = 1;

    if (client >= 0 || socket < 0)
        return;
    client = socket;
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
}

void transmit(const std::string &bytes)
{
    if (send(client, bytes.data(), bytes.size(), MSG_NOSIGNAL) != ssize_t(bytes.size()))
        bx_pc_system.kill_bochs_request = true;
}

bool receive_all(void *buffer, size_t length)
{
    if (!bx_pc_system.kill_bochs_request && length &&
        recv(client, buffer, length, MSG_WAITALL) != ssize_t(length))
        bx_pc_system.kill_bochs_request = true;
    return !bx_pc_system.kill_bochs_request;
}

template <typename Number> std::string bytes_of(Number number)
{
    return {reinterpret_cast<const char *>(&number), sizeof(number)};
}

void send_output()
{
    if (lockstep)
        transmit(bytes_of<uint64_t>(bx_pc_system.time_nsec()) + bytes_of<uint32_t>(output.size()) +
                 output);
    else if (!output.empty())
        transmit(output);
    output.clear();
}

void exchange_in_lockstep()
{
    uint32_t length = 0;

    if (output.empty() && ++quiet_slices < SLICES_BETWEEN_QUIET_TICKS)
        return;
    quiet_slices = 0;
    if (!output.empty())
        write_report();
    send_output();
    if (!receive_all(&length, sizeof(length)))
        return;

    std::vector<uint8_t> answer(length);
    if (receive_all(answer.data(), length))
        input.insert(input.end(), answer.begin(), answer.end());
}

void exchange_freely()
{
    static auto last_slice = std::chrono::steady_clock::now();
    uint8_t buffer[256];

    send_output();

    const ssize_t length = recv(client, buffer, sizeof(buffer), MSG_DONTWAIT);
    if (length == 0)
        bx_pc_system.kill_bochs_request = true;
    input.insert(input.end(), buffer, buffer + std::max<ssize_t>(length, 0));
    std::this_thread::sleep_until(last_slice + SLICE);
    last_slice = std::chrono::steady_clock::now();
}

void end_slice(void * /* owner */)
{
    if (client < 0 || bx_pc_system.kill_bochs_request)
        return;
    if (lockstep)
        exchange_in_lockstep();
    else
        exchange_freely();
}

} // namespace

void start_serial_link()
{
    lockstep = getenv("LAB_LOCKSTEP");
    bx_pc_system.register_timer(&client, end_slice, SLICE.count(), true, true, "lab.serial");
}

void finish_serial_link()
{
    if (client >= 0)
        send_output();
}

} // namespace lab

void lab_serial_send(int socket, uint8_t byte)
{
    lab::adopt(socket);
    lab::output.push_back(static_cast<char>(byte));
}

bool lab_serial_receive(int socket, uint8_t *byte)
{
    lab::adopt(socket);
    if (lab::input.empty())
        return false;
    *byte = lab::input.front();
    lab::input.pop_front();
    return true;
}
