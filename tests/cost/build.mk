# Counts the host instructions on the hot paths of the emulator and the translator with Callgrind,
# in code compiled as the hypervisor's is, and fails if one is over its budget. The counts include
# the MMU's share.
#
#   make cost

COST := $(BUILD)/cost
# FUNCTION:BUDGET. For a hit in the site cache; a whole store to RAM; and each guest instruction of
# a translated loop of INVLPGs.
COST_BUDGETS := emul_decode:115 emul_step:350 run_translated:33
COST_SOURCES := tests/cost/emul_cost.c hv/lib/error.c hv/lib/format.c \
	$(wildcard hv/emul/*.c hv/translator/*.c hv/mmu/*.c hv/mmu/*/*.c tests/unit/fakes/*.c)
COST_FLAGS = $(filter-out -ffreestanding,$(HV_CODE_FLAGS)) $(LTO) -gdwarf-4

$(COST)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON_CFLAGS) -Itests/unit -D_GNU_SOURCE $(COST_FLAGS) -c $< -o $@

$(COST)/emul_cost: $(COST_SOURCES:%.c=$(COST)/%.o)
	$(CC) $(COST_FLAGS) $^ -o $@

CHECKS += cost
.PHONY: cost
cost: $(COST)/emul_cost
	@set -e; for entry in $(COST_BUDGETS); do \
		path=$${entry%:*}; \
		times=$$(valgrind -q --tool=callgrind --callgrind-out-file=$(COST)/$$path.out \
			--toggle-collect=$$path $< $$path); \
		awk -v path=$$path -v times=$$times -v budget=$${entry#*:} \
			'/^summary:/ { each = $$2 / times } \
			END { printf "%s: %.1f host instructions (budget %d)\n", path, each, budget; \
			exit !(each > 0 && each < budget) }' $(COST)/$$path.out; \
	done
