# libFuzzer targets, built with Clang under the sanitizers. Each fuzz_NAME.c names the code that it
# needs (patterns, and -l libraries) on one or more lines of the form
#
#   // sources: hv/config/*.c hv/policy/*.c
#
# and hv/lib and the unit tests' fakes fill in what is missing. NAME.dict and seeds/NAME/ are used
# if they exist. The corpus grows in the build folder, and a finding is saved beside it.
#
#   make fuzz [FUZZ_SECONDS=300]   runs each in turn
#   make fuzz-NAME                 one of them

FUZZ := $(BUILD)/fuzz
FUZZ_CC ?= clang
FUZZ_SECONDS ?= 5
FUZZ_CFLAGS := $(COMMON_CFLAGS) -Itests/unit -D_GNU_SOURCE -O1 \
	-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all
FUZZ_NAMES := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SUPPORT := $(wildcard tests/unit/fakes/*.c) $(filter-out %/string.c,$(wildcard hv/lib/*.c))

$(FUZZ)/objects/%.o: %.c
	@mkdir -p $(@D)
	$(FUZZ_CC) $(FUZZ_CFLAGS) -c $< -o $@

# An oracle's own branches are no guide, and tracing them takes most of the time.
$(FUZZ)/objects/tests/unit/translator/%: FUZZ_CFLAGS += -fno-sanitize=fuzzer-no-link

define fuzz_target
fuzz_$(1)_sources := $(shell sed -n 's|^// sources:||p' tests/fuzz/fuzz_$(1).c)

$(FUZZ)/$(1).a: tests/fuzz/fuzz_$(1).c $$(patsubst %.c,$(FUZZ)/objects/%.o, \
		$$(wildcard $$(filter-out -l%,$$(fuzz_$(1)_sources))) $(FUZZ_SUPPORT))
	@rm -f $$@
	@$(AR) qcs $$@ $$(filter %.o,$$^)

$(FUZZ)/fuzz_$(1): $(FUZZ)/objects/tests/fuzz/fuzz_$(1).o $(FUZZ)/$(1).a
	$(FUZZ_CC) $(FUZZ_CFLAGS) -fsanitize=fuzzer $$^ $$(filter -l%,$$(fuzz_$(1)_sources)) -o $$@

.PHONY: fuzz-$(1)
fuzz-$(1): $(FUZZ)/fuzz_$(1)
	@mkdir -p $(FUZZ)/corpus/$(1)
	$$< -max_total_time=$(FUZZ_SECONDS) -timeout=60 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=$(FUZZ)/$(1)- $(addprefix -dict=,$(wildcard tests/fuzz/$(1).dict)) \
		$(FUZZ)/corpus/$(1) $(wildcard tests/fuzz/seeds/$(1))
endef
$(foreach name,$(FUZZ_NAMES),$(eval $(call fuzz_target,$(name))))

.PHONY: fuzz fuzz-programs
fuzz: $(addprefix fuzz-,$(FUZZ_NAMES))
fuzz-programs: $(addprefix $(FUZZ)/fuzz_,$(FUZZ_NAMES))
