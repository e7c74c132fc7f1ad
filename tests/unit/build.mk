# Unit tests, on the host and under the sanitizers. Each folder here is a suite: every test_*.c in
# it is a cmocka program, its other C files are its own fakes and oracles, and its `sources` file
# lists the product code under test (patterns, and linker options). fakes/ fills in what is missing.
# fakes/machine has cores, a processor and a vendor, for the suites that list them. A header in
# fakes/include takes the place of the hypervisor's, where that one has privileged instructions.
#
#   make unit          builds and runs them all
#   make unit-SUITE    one suite

UNIT := $(BUILD)/unit
UNIT_CFLAGS := $(COMMON_CFLAGS) -Itests/unit -iquote tests/unit/fakes/include -D_GNU_SOURCE -O1 -pthread \
	-fsanitize=address,undefined -fno-sanitize-recover=all
UNIT_SUITES := $(patsubst tests/unit/%/sources,%,$(wildcard tests/unit/*/sources))
UNIT_SUPPORT := $(wildcard tests/unit/fakes/*.c) $(filter-out %/string.c,$(wildcard hv/lib/*.c))

unit_objects = $(patsubst %.c,$(UNIT)/objects/%.o,$(1))

$(UNIT)/objects/%.o: %.c tests/unit/build.mk
	@mkdir -p $(@D)
	$(CC) $(UNIT_CFLAGS) -c $< -o $@

define unit_suite
$(1)_programs := $(patsubst tests/unit/%.c,$(UNIT)/%,$(wildcard tests/unit/$(1)/test_*.c))
UNIT_PROGRAMS += $$($(1)_programs)

# An archive, so that a program takes only what it uses, and the first definition of each name.
$(UNIT)/$(1).a: tests/unit/$(1)/sources $(call unit_objects, \
		$(filter-out tests/unit/$(1)/test_%,$(wildcard tests/unit/$(1)/*.c)) \
		$(wildcard $(filter-out -%,$(file <tests/unit/$(1)/sources))) $(UNIT_SUPPORT))
	@rm -f $$@
	@$(AR) qcs $$@ $$(filter %.o,$$^)

$(UNIT)/$(1)/%: $(UNIT)/objects/tests/unit/$(1)/%.o $(UNIT)/$(1).a
	@mkdir -p $$(@D)
	$(CC) $(UNIT_CFLAGS) $$^ -lcmocka $(filter -%,$(strip $(file <tests/unit/$(1)/sources))) -o $$@

.PHONY: unit-$(1)
unit-$(1): $$($(1)_programs)
	@set -e; for program in $$^; do timeout 600 $$$$program; done
endef
$(foreach suite,$(UNIT_SUITES),$(eval $(call unit_suite,$(suite))))

.PHONY: unit unit-programs
unit: $(addprefix unit-,$(UNIT_SUITES))
unit-programs: $(UNIT_PROGRAMS)
