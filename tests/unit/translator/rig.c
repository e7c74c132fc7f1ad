/* Plays the run loop for the translator. */
#include "rig.h"

#include "audit.h"
#include "fakes/fake_code_window.h"

#define RUNS_MOST 100000

struct translator translator;
const struct emul_counters *const counters = &guest.emul.counters;
void (*rig_emulated)(enum emul_result result);

/* The linker puts the second in the place of emul_execute: see `sources`. */
enum emul_result __real_emul_execute(struct emul *emul);
enum emul_result __wrap_emul_execute(struct emul *emul);

enum emul_result __wrap_emul_execute(struct emul *emul)
{
    enum emul_result result = __real_emul_execute(emul);

    if (rig_emulated)
        rig_emulated(result);
    return result;
}

int rig_start(void **state)
{
    (void)state;
    translator_destroy(&translator);
    assert_int_equal(fake_code_window_mapped, 0);
    fake_code_window_limit = UINT64_MAX;
    translator = (struct translator){&guest.emul, .features = {true, true}};
    guest_reset(8, 0);
    audit_watch(&translator);
    return 0;
}

enum translator_stop rig_run(u64 rip)
{
    enum translator_stop stop = TRANSLATOR_PAUSED;

    guest.registers.rip = rip;
    emul_hold_state(&guest.emul);
    for (unsigned runs = 0; stop <= TRANSLATOR_SAVED_EXIT; runs++) {
        assert_true(runs < RUNS_MOST);
        stop = translator_run(&translator, RIG_BUDGET);
    }
    emul_release_state(&guest.emul);
    return stop;
}
