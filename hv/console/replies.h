/* Describes each command's reply, once for both formats (see console/record.h). */
#pragma once

#include "console/call.h"
#include "console/record.h"

void reply_help(const struct call *call);
void reply_info(const struct call *call);
void reply_list(const struct call *call);
void reply_format(const struct call *call);
void reply_state(const struct call *call);
void reply_scope(const struct call *call);
void reply_execution(const struct call *call);
void reply_activities(const struct call *call);
void reply_policy(const struct call *call);
void reply_stats(const struct call *call);
void reply_profile(const struct call *call);
/* The part of the reply to `stats` that only a traced VM has. */
void describe_spent(const struct vm_stats *stats);

void reply_translate(const struct call *call);
void reply_regs(const struct call *call);
void reply_dump(const struct call *call);
void reply_disk(const struct call *call);

/* Records the VM's name, and returns its status. */
struct vm_status reply_begin_with_status(const struct call *call);

static inline void reply_vm_name(const struct call *call)
{
    record_string("vm", call->config->vms[call->vm].name);
}
