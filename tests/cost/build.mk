# Counts the host instructions on the emulator's hot paths with Callgrind, and fails if one is over
# its budget. The MMU is a fake here, so what is spent inside it is left out.
#
#   make cost

COST := $(BUILD)/cost
# FUNCTION:BUDGET. For a hit in the site cache; a whole page-table write; each guest instruction of
# a loop of INVLPGs.
COST_BUDGETS := emul_decode:60 emul_step:220 emul_run_cluster:30
COST_SOURCES := tests/cost/emul_cost.c tests/unit/emul/guest.c hv/lib/error.c hv/lib/format.c \
	$(wildcard hv/emul/*.c tests/unit/fakes/*.c)

$(COST)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(COMMON_CFLAGS) -Itests/unit -D_GNU_SOURCE -O2 -mgeneral-regs-only -gdwarf-4 -c $< -o $@

$(COST)/emul_cost: $(COST_SOURCES:%.c=$(COST)/%.o)
	$(CC) $^ -o $@

.PHONY: cost
cost: $(COST)/emul_cost
	@set -e; for entry in $(COST_BUDGETS); do \
		path=$${entry%:*}; \
		times=$$(valgrind -q --tool=callgrind --callgrind-out-file=$(COST)/$$path.out \
			--toggle-collect=$$path --toggle-collect='mmu_*' $< $$path); \
		awk -v path=$$path -v times=$$times -v budget=$${entry#*:} '/^summary:/ { each = $$2 / times } \
			END { printf "%s: %.1f host instructions (budget %d)\n", path, each, budget; \
			exit !(each > 0 && each < budget) }' $(COST)/$$path.out; \
	done
