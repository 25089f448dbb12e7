/*
 * The only code that knows the layout of job_record_t, which is private to Slurm and moves between
 * point releases. It is compiled against the source of the Slurm that will load it.
 */
#include "config.h"

#include <string.h>

#include "src/common/read_config.h"
#include "src/common/run_in_daemon.h"
#include "src/slurmctld/slurmctld.h"
#if __has_include("src/interfaces/gres.h")
#include "src/interfaces/gres.h"
#else
#include "src/common/gres.h"
#endif
#if __has_include("src/common/job_state_reason.h")
#include "src/common/job_state_reason.h"
#else
#define job_state_reason_string job_reason_string
#endif

#include "sledger_job.h"

_Static_assert(SLEDGER_NO_VALUE == NO_VAL && SLEDGER_INFINITE == INFINITE, "Slurm's marks have changed");
_Static_assert(JOB_COMPLETE == 3 && JOB_OOM == 11, "Slurm's job states have been renumbered");

#ifdef running_in_slurmctld
#define DAEMON_TEST run_in_daemon
#else
#define DAEMON_TEST running_in_slurmctld
#endif

/* Weak, so that the plugin can be opened, and stand down, in a Slurm that has renamed one of them. */
#define SLURMS_SYMBOLS(each) \
	each(bit_size) each(bit_test) each(job_state_reason_string) each(list_for_each_ro) \
	each(DAEMON_TEST) each(slurm_conf)
#define WEAKEN(name) extern __typeof__(name) name __attribute__((weak));
#define IS_THERE(name) && &name != NULL

SLURMS_SYMBOLS(WEAKEN)

bool sledger_is_linked(void)
{
	return true SLURMS_SYMBOLS(IS_THERE);
}

static int flatten_gres(void *item, void *argument)
{
	const gres_state_t *gres = item;
	const gres_job_state_t *counts = gres->gres_data;
	struct sledger_gres_list *list = argument;

	if (!counts || !gres->gres_name)
		return 0;
	bool is_shard = !strcmp(gres->gres_name, "shard");
	if (!is_shard && strcmp(gres->gres_name, "gpu"))
		return 0;

	if (list->length < SLEDGER_MAX_GRES)
		list->entries[list->length] = (struct sledger_gres) {
			.is_shard = is_shard,
			.kind = counts->type_name,
			.total = counts->total_gres == NO_CONSUME_VAL64 ? 0 : counts->total_gres,
			.per_job = counts->gres_per_job,
			.per_node = counts->gres_per_node,
			.per_task = counts->gres_per_task,
		};
	list->length++;
	return 0;
}

static void flatten_identity(const job_record_t *job, struct sledger_job *flat)
{
	flat->job_id = job->job_id;
	flat->array_job_id = job->array_job_id;
	flat->array_task_id = job->array_task_id;
	flat->het_job_id = job->het_job_id;
	flat->het_job_offset = job->het_job_offset;
	if (job->array_recs) {
		flat->pending_tasks = job->array_recs->task_id_bitmap;
		flat->max_running_tasks = job->array_recs->max_run_tasks;
	}

	flat->uid = job->user_id;
	flat->gid = job->group_id;
	flat->cluster = slurm_conf.cluster_name;
	flat->user = job->user_name;
#if __has_include("src/common/identity.h")
	/* The controller's host may then know no users, so the name cannot be looked up later. */
	if (slurm_conf.authinfo && strstr(slurm_conf.authinfo, "use_client_ids") && job->id && !job->id->fake)
		flat->user = job->id->pw_name;
#endif
	flat->account = job->account;
	/* job->partition may list all the partitions that would have done. */
	flat->partition = job->nodes && job->part_ptr ? job->part_ptr->name : job->partition;
	flat->qos = job->qos_ptr ? job->qos_ptr->name : NULL;
	flat->name = job->name;
	flat->comment = job->comment;
}

static void flatten_outcome(const job_record_t *job, struct sledger_job *flat)
{
	flat->base_state = job->job_state & JOB_STATE_BASE;
	flat->requeued = job->job_state & JOB_REQUEUE;
	flat->resizing = job->job_state & JOB_RESIZING;
	flat->revoked = job->job_state & JOB_REVOKED;
	flat->wait_status = job->exit_code;
	flat->cancelled_by = job->requid;
	flat->restarts = job->restart_cnt;
#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 2, 0)
	flat->failed_node = job->failed_node;
#endif

	flat->start = job->start_time;
	flat->end = job->end_time;
	flat->last_resize = job->resize_time;
	flat->last_suspend_or_resume = job->suspend_time;
	flat->seconds_run_before_suspend = job->pre_sus_time;
	flat->time_limit_minutes =
		job->time_limit == NO_VAL && job->part_ptr ? job->part_ptr->max_time : job->time_limit;
}

static void flatten_resources(const job_record_t *job, struct sledger_job *flat)
{
	flat->node_list = job->nodes;
	flat->requested_tres = job->tres_req_str;
	flat->allocated_tres = job->tres_alloc_str;
	flat->requested_tres_by_name = job->tres_fmt_req_str;
	flat->allocated_tres_by_name = job->tres_fmt_alloc_str;
	flat->billing = job->billable_tres;
	if (job->gres_list_req)
		list_for_each_ro(job->gres_list_req, flatten_gres, &flat->requested_gres);
	if (job->gres_list_alloc)
		list_for_each_ro(job->gres_list_alloc, flatten_gres, &flat->allocated_gres);
}

static void flatten_request(const job_record_t *job, struct sledger_job *flat)
{
	flat->reservation = job->resv_name;
	flat->wckey = job->wckey;
	flat->priority = job->priority;
	flat->is_batch = job->batch_flag;
	if (job->state_reason_prev_db != WAIT_NO_REASON)
		flat->reason = job_state_reason_string(job->state_reason_prev_db);
	if (!job->details)
		return;

	flat->submit = job->details->submit_time;
	flat->eligible = job->details->begin_time;
	flat->work_dir = job->details->work_dir;
	flat->nodes_requested = job->details->min_nodes;
	flat->tasks_requested = job->details->num_tasks;
	flat->constraints = job->details->features;
	flat->submit_line = job->details->submit_line;
	flat->stdout_path = job->details->std_out;
	flat->stderr_path = job->details->std_err;
	if (job->details->argc && job->details->argv)
		flat->command = job->details->argv[0];
}

static void flatten_layout(const job_record_t *job, struct sledger_job *flat)
{
	flat->has_memory_per_gpu = job->mem_per_tres && *job->mem_per_tres;
	flat->has_cpus_per_gpu = job->cpus_per_tres && *job->cpus_per_tres;
	if (!job->details)
		return;

	uint64_t memory = job->details->orig_pn_min_memory;
	flat->has_memory_per_cpu = memory != NO_VAL64 && (memory & MEM_PER_CPU);
	flat->has_memory_per_node = !(memory & MEM_PER_CPU);
	flat->most_nodes = job->details->max_nodes;
	flat->cpus_per_task = job->details->orig_cpus_per_task == NO_VAL16 ? 0 : job->details->orig_cpus_per_task;
	flat->tasks_per_node = job->details->ntasks_per_node == NO_VAL16 ? 0 : job->details->ntasks_per_node;
	flat->is_exclusive = job->details->whole_node == WHOLE_NODE_REQUIRED;
}

void sledger_flatten_job(void *record, struct sledger_job *flat)
{
	const job_record_t *job = record;

	flatten_identity(job, flat);
	flatten_outcome(job, flat);
	flatten_resources(job, flat);
	flatten_request(job, flat);
	flatten_layout(job, flat);
}

int64_t sledger_next_task(void *tasks, int64_t from)
{
	for (int64_t task = from, size = bit_size(tasks); task < size; task++)
		if (bit_test((bitstr_t *) tasks, task))
			return task;
	return -1;
}

const char *sledger_location(void)
{
	return slurm_conf.job_comp_loc;
}

const char *sledger_parameters(void)
{
	return slurm_conf.job_comp_params;
}

const char *sledger_cluster(void)
{
	return slurm_conf.cluster_name;
}

bool sledger_in_controller(void)
{
	return running_in_slurmctld();
}
