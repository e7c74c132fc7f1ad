# The nano guest. Its runtime and its portable checks are compiled twice: the 32-bit half is linked
# by itself, and the 64-bit half carries it as data. checks/*32.c and *64.c are for one half only.

NANO := $(BUILD)/guests/nano
NANO_CHECKS := $(sort $(wildcard guests/nano/checks/*.c))
NANO_BOTH := $(addprefix guests/nano/,check.c space.c trap.c trap.asm)
NANO_SOURCES_32 := $(NANO_BOTH) guests/nano/legacy.c $(filter-out %64.c,$(NANO_CHECKS))
NANO_SOURCES_64 := $(addprefix guests/nano/,boot.asm aliases.c main.c serial.c smp.c) $(NANO_BOTH) \
	$(filter-out %32.c,$(NANO_CHECKS)) hv/lib/format.c hv/lib/string.c \
	hv/pmu/identify.c hv/pmu/models.c

NANO_CFLAGS := $(COMMON_CFLAGS) -Iguests/nano -O2 -ffreestanding -fno-pie -mgeneral-regs-only \
	-mno-red-zone -fno-stack-protector -fno-stack-clash-protection -fcf-protection=none \
	-fno-asynchronous-unwind-tables -U_FORTIFY_SOURCE
NANO_LDFLAGS := -T guests/nano/nano.ld -z noexecstack $(LD_ALLOW_RWX)

tidy/guests/nano/%: TIDY_FLAGS += -Iguests/nano
tidy/guests/nano/%32.c tidy/guests/nano/legacy.c: TIDY_FLAGS += -m32

all: $(NANO)/nano.bin

define NANO_HALF
$(NANO)/$1/%.c.o: %.c
	@mkdir -p $$(@D)
	@echo "  CC$1    $$<"
	@$(CC) -m$1 $(NANO_CFLAGS) -c $$< -o $$@

$(NANO)/$1/%.asm.o: %.asm guests/nano/nano.inc
	@mkdir -p $$(@D)
	@echo "  NASM    $$<"
	@$(NASM) -f elf$1 -g -F dwarf -Werror -Iguests/nano/ -I$(NANO)/ $$< -o $$@
endef
$(foreach width,32 64,$(eval $(call NANO_HALF,$(width))))

$(NANO)/64/guests/nano/boot.asm.o: $(NANO)/legacy.bin

$(NANO)/legacy.elf: $(NANO_SOURCES_32:%=$(NANO)/32/%.o) guests/nano/nano.ld
	@$(LD) -m elf_i386 $(NANO_LDFLAGS) -e legacy_run --defsym=is_legacy=1 $(filter %.o,$^) -o $@

$(NANO)/nano.elf: $(NANO_SOURCES_64:%=$(NANO)/64/%.o) guests/nano/nano.ld
	@echo "  LINK    $@"
	@$(LD) -m elf_x86_64 $(NANO_LDFLAGS) -e start --defsym=is_legacy=0 $(filter %.o,$^) -o $@

$(NANO)/%.bin: $(NANO)/%.elf
	@$(OBJCOPY) -O binary $< $@

# The hypervisor carries it too.
$(BUILD)/objects/hv/console/selftest_image.asm.o: $(NANO)/nano.bin
$(BUILD)/objects/hv/console/selftest_image.asm.o: private HV_DEFINES += -I$(NANO)/
