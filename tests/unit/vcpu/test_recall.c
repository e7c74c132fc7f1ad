/* A CR3 load that has been decoded before is used again only while the guest would still fetch it.
 */
#include <string.h>

#include "rig.h"

#define SITE        (UINT64_C(4) * GIB + RIG_CODE)
#define DIRECTORY   (RIG_TABLES + 3 * PAGE_SIZE)
#define MOV_CR3_RAX "\x0f\x22\xd8"
#define MOV_CR3_RCX "\x0f\x22\xd9"

static struct vcpu *const vcpu = &rig.vcpu;

static void map_site(u64 entry)
{
    assert_true(mmu_write_physical(&vcpu->mmu, GPA(DIRECTORY), &entry, sizeof entry));
}

/* The register that the exit has loaded into CR3. */
static enum gpr loaded_from(void)
{
    vcpu->cpu.registers.gpr[RAX] = RIG_TABLES;
    vcpu->cpu.registers.gpr[RCX] = RIG_TABLES | BIT(3);
    vcpu->cpu.registers.rip = SITE;
    vcpu->cpu.exit.length = 0;
    vcpu->counts.exits++;
    handle_cr3_write(vcpu);
    return vcpu->mmu.walker.state.cr3 & BIT(3) ? RCX : RAX;
}

static void start_with_hot_site(u64 flags)
{
    rig_start(MODE_SHADOW);
    *(u64 *)rig_memory(RIG_TABLES + PAGE_SIZE + 4 * sizeof(u64)) = DIRECTORY | PTE_PRESENT;
    rig_enter_long_mode();
    assert_true(cr_write_cr4(vcpu, CR4_PAE | CR4_PGE));
    map_site(flags | PTE_LARGE | PTE_PRESENT);
    memcpy(rig_memory(RIG_CODE), MOV_CR3_RAX, sizeof MOV_CR3_RAX);
    memcpy(rig_memory(LARGE_PAGE_SIZE + RIG_CODE), MOV_CR3_RCX, sizeof MOV_CR3_RCX);
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(loaded_from(), RAX);
    assert_int_equal(vcpu->cpu.registers.rip, SITE + strlen(MOV_CR3_RAX));
}

TEST(rewritten_code_is_decoded_again)
{
    start_with_hot_site(PTE_GLOBAL);
    memcpy(rig_memory(RIG_CODE), MOV_CR3_RCX, sizeof MOV_CR3_RCX);
    assert_int_equal(loaded_from(), RCX);
}

TEST(a_global_page_goes_with_an_invlpg_or_a_full_flush)
{
    start_with_hot_site(PTE_GLOBAL);
    map_site(LARGE_PAGE_SIZE | PTE_LARGE | PTE_PRESENT);
    mmu_invlpg(&vcpu->mmu, GVA(SITE + PAGE_SIZE));
    assert_int_equal(loaded_from(), RCX);

    start_with_hot_site(PTE_GLOBAL);
    map_site(LARGE_PAGE_SIZE | PTE_LARGE | PTE_PRESENT);
    assert_true(cr_write_cr4(vcpu, CR4_PAE));
    assert_int_equal(loaded_from(), RCX);
}

TEST(any_other_page_goes_with_a_cr3_load)
{
    start_with_hot_site(0);
    vcpu->cpu.registers.rip = SITE;
    assert_non_null(instruction_decode(vcpu)); /* so that the next exit finds it in the hash TLB */
    map_site(LARGE_PAGE_SIZE | PTE_LARGE | PTE_PRESENT);
    loaded_from();
    assert_int_equal(loaded_from(), RCX);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rewritten_code_is_decoded_again),
        cmocka_unit_test(a_global_page_goes_with_an_invlpg_or_a_full_flush),
        cmocka_unit_test(any_other_page_goes_with_a_cr3_load),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
