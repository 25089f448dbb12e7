/*
 * What the job-completion plugin needs of a job, in a form that is the same for every Slurm release.
 * The shim copies; what the values mean is decided in Rust.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Slurm's marks in a 32-bit field. */
#define SLEDGER_NO_VALUE 0xfffffffeu
#define SLEDGER_INFINITE 0xffffffffu

#define SLEDGER_MAX_GRES 32

/* GPUs or shards of one type. Any count may be 0 for "not given". */
struct sledger_gres {
	bool is_shard;
	const char *kind;
	uint64_t total, per_job, per_node, per_task;
};

struct sledger_gres_list {
	/* Above SLEDGER_MAX_GRES when some did not fit. */
	size_t length;
	struct sledger_gres entries[SLEDGER_MAX_GRES];
};

/* Every pointer is null or points into Slurm's own memory, and is good until the hook returns. */
struct sledger_job {
	uint32_t job_id, array_job_id, array_task_id, het_job_id, het_job_offset;
	/* Slurm's bitmap of the array tasks that have not started, for sledger_next_task(). */
	void *pending_tasks;
	uint32_t max_running_tasks;

	uint32_t uid, gid;
	const char *cluster, *user, *account, *partition, *qos;
	const char *name, *comment, *work_dir;
	const char *reservation, *constraints, *wckey, *submit_line, *command, *stdout_path, *stderr_path;
	/* Slurm's word for why the job last waited, or null. */
	const char *reason;
	uint32_t priority;
	bool is_batch;

	uint32_t base_state;
	bool requeued, resizing, revoked;
	uint32_t wait_status, cancelled_by, restarts;

	/* Seconds since 1970, or 0. */
	int64_t submit, eligible, start, end, last_resize, last_suspend_or_resume;
	int64_t seconds_run_before_suspend;
	uint32_t time_limit_minutes;

	const char *node_list, *failed_node;
	uint32_t nodes_requested, tasks_requested;
	/* As they were given. Each is 0, or one of Slurm's marks, if it was not. */
	uint32_t most_nodes, cpus_per_task, tasks_per_node;
	bool has_memory_per_node, has_memory_per_cpu, has_memory_per_gpu, has_cpus_per_gpu, is_exclusive;
	/* Lists like "1=4,2=8000", by TRES id, and like "cpu=4,mem=8000M". */
	const char *requested_tres, *allocated_tres, *requested_tres_by_name, *allocated_tres_by_name;
	/* With the fraction that the lists lack. SLEDGER_NO_VALUE until Slurm has computed it. */
	double billing;
	struct sledger_gres_list requested_gres, allocated_gres;
};

/* `job` is a job_record_t, locked by the caller. `flat` must be zeroed. */
void sledger_flatten_job(void *job, struct sledger_job *flat);

/* The first task in the bitmap at or after `from`, or -1. */
int64_t sledger_next_task(void *tasks, int64_t from);

/* JobCompLoc, or null. */
const char *sledger_location(void);

/* JobCompParams, or null. */
const char *sledger_parameters(void);
/* ClusterName. */
const char *sledger_cluster(void);

/* False if this Slurm lacks a symbol that the other functions need. */
bool sledger_is_linked(void);

/* False in sacct, which also loads the plugin. */
bool sledger_in_controller(void);
