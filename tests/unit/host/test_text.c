/* Text on both kinds of screen, and function names for backtraces. */
#include <stdlib.h>
#include <string.h>

#include "host/font.h"
#include "host/image.h"
#include "host/screen.h"
#include "unit.h"

static void text_wraps_and_comes_round_to_the_top(void **state)
{
    u16 cells[3][4];

    (void)state;
    screen_init(&(struct boot_screen){BOOT_SCREEN_TEXT, 0, 4, 3, 8, 2}, cells);
    screen_write("1234\r\nabcde\nx\t\n");
    for (unsigned i = 0; i < 12; i++)
        assert_int_equal(cells[i / 4][i % 4], 0x0700 | "x?  abcde   "[i]);
}

static void pixels_stay_inside_a_padded_framebuffer(void **state)
{
    enum {
        WIDTH = 2 * FONT_WIDTH + 5,
        HEIGHT = FONT_HEIGHT + 3,
        PADDING = 8
    };

    (void)state;
    for (u32 bytes = 2; bytes <= 4; bytes++) {
        u32 pitch = WIDTH * bytes + PADDING;
        u8 *pixels = malloc((size_t)pitch * HEIGHT);

        screen_init(&(struct boot_screen){BOOT_SCREEN_PIXELS, 0, WIDTH, HEIGHT, pitch, bytes},
                    pixels);
        screen_write("abL");
        for (u32 y = 0; y < HEIGHT; y++) {
            for (u32 at = 0; at < FONT_WIDTH * bytes; at++) {
                bool in_l = (at / bytes < 2 && y < 14) || (at / bytes < 10 && y / 2 == 6);

                assert_int_equal(pixels[y * pitch + at], in_l ? 0xff : 0);
            }
        }
        free(pixels);
    }
}

static void no_two_glyphs_are_alike(void **state)
{
    (void)state;
    for (int a = ' '; a <= '~'; a++) {
        for (int b = ' '; b < a; b++) {
            unsigned differences = 0;

            for (unsigned i = 0; i < FONT_WIDTH * FONT_HEIGHT; i++)
                differences += font_pixel(a, i % FONT_WIDTH, i / FONT_WIDTH) !=
                               font_pixel(b, i % FONT_WIDTH, i / FONT_WIDTH);
            assert_int_not_equal(differences, 0);
        }
    }
}

static void addresses_get_the_name_before_them(void **state)
{
    static const char symbols[] = "2001000 first\n20010a0 second\n2001f00 last\n";
    static const struct {
        u64 offset;
        const char *text;
    } cases[] = {{0, "first+0x0"}, {0x9f, "first+0x9f"}, {0xa0, "second+0x0"}, {0xf04, "last+0x4"}};
    char text[32];

    (void)state;
    for (unsigned i = 0; i < COUNT_OF(cases); i++) {
        assert_true(symbols_describe(symbols, cases[i].offset, text, sizeof text));
        assert_string_equal(text, cases[i].text);
    }
    assert_false(symbols_describe("", 0, text, sizeof text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_wraps_and_comes_round_to_the_top),
        cmocka_unit_test(pixels_stay_inside_a_padded_framebuffer),
        cmocka_unit_test(no_two_glyphs_are_alike),
        cmocka_unit_test(addresses_get_the_name_before_them),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
