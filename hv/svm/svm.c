/* AMD-V (APM vol. 2, ch. 15): finding it, turning it on, and making a vCPU's control block. */
#include "svm/svm.h"

#include "host/host.h"
#include "host/isolation.h"
#include "host/outer.h"
#include "lib/format.h"
#include "lib/string.h"
#include "mmu/nested/errata.h"

/* LEAF_SVM */
#define EDX_NESTED_PAGING  BIT(0)
#define EDX_NEXT_RIP       BIT(3)
#define EDX_CLEAN_BITS     BIT(5)
#define EDX_FLUSH_BY_ASID  BIT(6)
#define EDX_DECODE_ASSISTS BIT(7)

#define MSR_VM_CR       0xc0010114U
#define VM_CR_DISABLED  BIT(4)
#define MSR_HOST_SAVE   0xc0010117U
#define PAT_WRITE_BACK  UINT64_C(0x0606060606060606)
#define MSRS_IN_A_RANGE 0x2000U

struct svm_features svm_features;

/* The same for every guest. A set bit intercepts. */
static u8 io_map[3 * PAGE_SIZE] ALIGNED(PAGE_SIZE);
static u8 msr_map[2 * PAGE_SIZE] ALIGNED(PAGE_SIZE);

/* Nested walks are made as user accesses. */
static struct nested_format nested_format = {
    .table_flags = PTE_PRESENT | PTE_WRITABLE | PTE_USER,
    .page_flags = PTE_PRESENT | PTE_WRITABLE | PTE_USER,
    .accessed = PTE_ACCESSED,
    .dirty = PTE_DIRTY,
};

static const u8 always_intercepted[] = {
    SVM_EXIT_CR_WRITE + 0, SVM_EXIT_CR_WRITE + 4, SVM_EXIT_INTR,   SVM_EXIT_NMI,
    SVM_EXIT_RDPMC,        SVM_EXIT_CPUID,        SVM_EXIT_RSM,    SVM_EXIT_INVD,
    SVM_EXIT_HLT,          SVM_EXIT_INVLPGA,      SVM_EXIT_IO,     SVM_EXIT_MSR,
    SVM_EXIT_TASK_SWITCH,  SVM_EXIT_SHUTDOWN,     SVM_EXIT_VMRUN,  SVM_EXIT_VMMCALL,
    SVM_EXIT_VMLOAD,       SVM_EXIT_VMSAVE,       SVM_EXIT_STGI,   SVM_EXIT_CLGI,
    SVM_EXIT_SKINIT,       SVM_EXIT_ICEBP,        SVM_EXIT_WBINVD, SVM_EXIT_MONITOR,
    SVM_EXIT_MWAIT,        SVM_EXIT_XSETBV,       SVM_EXIT_RDPRU,
};

static bool svm_present(void)
{
    return host_common_cpuid(LEAF_EXT_FEATURES, 0).ecx & ECX_SVM;
}

/* Two bits an MSR, for reading and writing, in ranges that start at 0 and 0xc0000000. */
static void fill_permission_maps(void)
{
    const u32 *msrs = guest_features.passthrough;

    memset(io_map, 0xff, sizeof(io_map));
    memset(msr_map, 0xff, sizeof(msr_map));
    for (unsigned i = 0; i < guest_features.passthrough_count; i++) {
        unsigned bit = 2 * (msrs[i] % MSRS_IN_A_RANGE + (msrs[i] >> 31) * MSRS_IN_A_RANGE);

        msr_map[bit / 8] &= ~(3U << bit % 8);
    }
}

static bool svm_probe(struct vendor_features *features, struct error *error)
{
    struct cpuid svm = host_common_cpuid(LEAF_SVM, 0);
    bool nested = svm.edx & EDX_NESTED_PAGING;

    if (svm.ebx < 2)
        return fail(error, "no_virtualization", "this processor's AMD-V has no ASID for a guest");
    svm_features = (struct svm_features){
        .next_rip = svm.edx & EDX_NEXT_RIP,
        .decode_assists = svm.edx & EDX_DECODE_ASSISTS && svm.edx & EDX_NEXT_RIP,
        .flush_by_asid = svm.edx & EDX_FLUSH_BY_ASID,
        .is_qemu = outer_is_qemu(),
        .over_qemu = svm_quirk_over_qemu(),
        .clean_bits = svm.edx & EDX_CLEAN_BITS ? CLEAN_ALL : 0,
        .asids = svm.ebx,
    };
    nested_format.largest_page = host_common_cpuid(LEAF_EXT_FEATURES, 0).edx & EDX_HUGE_PAGES
                                     ? HUGE_PAGE_SIZE
                                     : LARGE_PAGE_SIZE;
    if (errata_tlb_multimatch(host_common_cpuid(LEAF_FEATURES, 0).eax))
        nested_format.largest_page = PAGE_SIZE;
    *features = (struct vendor_features){
        .nested_format = nested ? &nested_format : NULL,
        .reserved_in_upper = svm_features.is_qemu ? 0 : PTE_GLOBAL,
        .marks_pdptes = svm_features.over_qemu,
        .invpcid = true,
        .rdtscp = true,
    };
    format(features->summary, sizeof(features->summary), "asid%s%s%s%s%s", nested ? " npt" : "",
           svm_features.next_rip ? " next-rip" : "",
           svm_features.decode_assists ? " decode-assists" : "",
           svm_features.flush_by_asid ? " flush-by-asid" : "",
           svm_features.clean_bits ? " clean-bits" : "");
    return true;
}

/* Guests are told that it does, and order their reads of the TSC by it. Firmware may leave the bit
 * to the operating system; where the MSR is missing, LFENCE always serializes. */
static void make_lfence_serialize(void)
{
    u64 config;

    if (cpu_try_read_msr(MSR_AMD_DECODE_CONFIG, &config))
        cpu_try_write_msr(MSR_AMD_DECODE_CONFIG, config | AMD_LFENCE_SERIALIZES);
}

static bool svm_enable(struct error *error)
{
    u64 control = 0;

    if (cpu_try_read_msr(MSR_VM_CR, &control) && control & VM_CR_DISABLED)
        return fail(error, "no_virtualization",
                    "the firmware has disabled AMD-V; enable SVM in its setup, then power the "
                    "machine off and on");

    void *host_save = memory_alloc(PAGE_SIZE, PAGE_SIZE, MEMORY_ANYWHERE);

    if (!host_save)
        return fail(error, "no_memory", "too little memory to turn AMD-V on");
    if (core_current() == 0)
        fill_permission_maps();
    make_lfence_serialize();
    cpu_write_msr(MSR_HOST_EFER, cpu_read_msr(MSR_HOST_EFER) | EFER_SVME);
    cpu_write_msr(MSR_HOST_SAVE, pointer_to_hpa(host_save).addr);
    return true;
}

/* INIT is held while the global interrupt flag is clear (APM vol. 2, 15.17). */
static void svm_disable(void)
{
    __asm__ volatile("cli; stgi" : : : "memory");
    cpu_write_msr(MSR_HOST_EFER, cpu_read_msr(MSR_HOST_EFER) & ~EFER_SVME);
}

/* The timer's interrupt has done the work, by causing an exit. */
static void window_timer_expired(struct timer *timer)
{
    (void)timer;
}

static bool svm_create(struct guest_cpu *cpu, struct error *error)
{
    struct svm_cpu *svm = memory_alloc(sizeof(*svm), PAGE_SIZE, MEMORY_ANYWHERE);

    if (!svm)
        return fail(error, "no_memory", "no memory is left for a VMCB; lower `memory`");

    struct vmcb *vmcb = &svm->vmcb;

    for (unsigned i = 0; i < COUNT_OF(always_intercepted); i++)
        svm_intercept(vmcb, always_intercepted[i], true);
    vmcb->io_map = pointer_to_hpa(io_map).addr;
    vmcb->msr_map = pointer_to_hpa(msr_map).addr;
    vmcb->asid = 1; /* TLBs are per core, and so are vCPUs */
    vmcb->tlb_control = TLB_FLUSH_EVERY_ASID;
    vmcb->interrupt_control = V_INTR_MASKING | V_IGNORE_TPR;
    vmcb->pat = PAT_WRITE_BACK;
    svm->enter = isolation.on ? svm_enter_isolated : svm_enter;
    svm->window_timer.expire = window_timer_expired;
    svm_vmsave(&svm->host);
    svm_vmload(vmcb);
    cpu->hardware = svm;
    return true;
}

static void svm_destroy(struct guest_cpu *cpu)
{
    struct svm_cpu *svm = svm_of(cpu);

    timer_cancel(&svm->window_timer);
    svm_vmload(&svm->host);
    memory_free(svm, sizeof(*svm));
}

const struct vendor svm_vendor = {
    .name = "svm",
    .present = svm_present,
    .probe = svm_probe,
    .enable = svm_enable,
    .disable = svm_disable,
    .create = svm_create,
    .destroy = svm_destroy,
    .run = svm_run,
    .load_controls = svm_load_controls,
    .load_windows = svm_load_windows,
    .read_paging = svm_read_paging,
    .mode = svm_mode,
    .get_segment = svm_get_segment,
    .set_segment = svm_set_segment,
    .read = svm_read,
    .write = svm_write,
    .explain_failure = svm_explain_failure,
};
