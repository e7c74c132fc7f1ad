/* A small font for printable ASCII. */
#pragma once

#include "lib/types.h"

#define FONT_WIDTH  12
#define FONT_HEIGHT 20

/* Whether the pixel at `x`, `y` of the character's cell is lit. */
bool font_pixel(u8 character, unsigned x, unsigned y);
