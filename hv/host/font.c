/* Glyphs of five dots by nine, drawn at twice that size. */
#include "host/font.h"

#define DOT_SIZE   2
#define GLYPH_DOTS 5
#define GLYPH_ROWS 9

/* From ' ' to '~'. Each row, from the top, is one digit in base 32; its highest bit is leftmost. */
static const char glyphs[][GLYPH_ROWS + 1] = {
    "",         "4444404",   "aaa",     "aavavaa",   "4fke5u4",   "op248j3",   "cik8lid",
    "448",      "2488842",   "8422248", "04lel4",    "044v44",    "00000448",  "000v",
    "00000cc",  "11248gg",   "ehjlphe", "4c4444e",   "eh1248v",   "u11e11u",   "26aiv22",
    "vgu11he",  "68guhhe",   "v124888", "ehhehhe",   "ehhf12c",   "0cc0cc",    "0cc0c48",
    "248g842",  "00v0v",     "8421248", "eh12404",   "ehnlngf",   "4ahhvhh",   "uhhuhhu",
    "ehggghe",  "uhhhhhu",   "vgguggv", "vgguggg",   "ehgnhhf",   "hhhvhhh",   "e44444e",
    "72222ic",  "hikokih",   "ggggggv", "hrllhhh",   "hhpljhh",   "ehhhhhe",   "uhhuggg",
    "ehhhlid",  "uhhukih",   "fgge11u", "v444444",   "hhhhhhe",   "hhhhha4",   "hhhllrh",
    "hha4ahh",  "hha4444",   "v1248gv", "e88888e",   "gg84211",   "e22222e",   "4ah",
    "0000000v", "842",       "00e1fhf", "gguhhhu",   "00fgggf",   "11fhhhf",   "00ehvgf",
    "698s888",  "00fhhhf1e", "gguhhhh", "40c444e",   "2062222ic", "ggikoki",   "c44444e",
    "00qllll",  "00uhhhh",   "00ehhhe", "00uhhhugg", "00fhhhf11", "00mpggg",   "00fge1u",
    "88u8896",  "00hhhhf",   "00hhha4", "00hhlla",   "00ha4ah",   "00hhhhf1e", "00v248v",
    "3448443",  "444444444", "o44244o", "008l2",
};
_Static_assert(COUNT_OF(glyphs) == '~' - ' ' + 1, "a glyph for each printable character");

bool font_pixel(u8 character, unsigned x, unsigned y)
{
    char digit = glyphs[character - ' '][y / DOT_SIZE];
    unsigned dots = digit >= 'a' ? digit - 'a' + 10 : digit ? digit - '0' : 0;

    return x / DOT_SIZE < GLYPH_DOTS && dots & BIT(GLYPH_DOTS - 1 - x / DOT_SIZE);
}
