/* A job-completion plugin that passes each call on to the plugin TIMED, and notes its hook's nanoseconds,
 * how often it slept, and how often it was preempted. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>

const char plugin_name[] = "hook timer";
const char plugin_type[] = "jobcomp/timer";
const uint32_t plugin_version = SLURM_VERSION;

static int (*hook)(void *job, uint32_t event);
static int notes;

static int64_t now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

/* Only Slurm 22.05 passes a location. */
int jobcomp_p_set_location(char *location)
{
	void *timed = dlopen(TIMED, RTLD_LAZY);
	if (!timed)
		return -1;
	int (*init)(void) = dlsym(timed, "init");
	int (*set_location)(char *) = dlsym(timed, "jobcomp_p_set_location");
	hook = dlsym(timed, "jobcomp_p_record_job_end") ?: dlsym(timed, "jobcomp_p_log_record");
	notes = open("/srv/log/hook-times", O_WRONLY | O_CREAT | O_APPEND, 0644);
	return (init ? init() : 0) ?: set_location(location);
}

int jobcomp_p_record_job_end(void *job, uint32_t event)
{
	struct rusage before, after;
	getrusage(RUSAGE_THREAD, &before);
	int64_t began = now();
	int result = hook(job, event);
	long long took = now() - began;
	getrusage(RUSAGE_THREAD, &after);
	dprintf(notes, "%lld %ld %ld\n", took, after.ru_nvcsw - before.ru_nvcsw, after.ru_nivcsw - before.ru_nivcsw);
	return result;
}

int jobcomp_p_log_record(void *job) { return jobcomp_p_record_job_end(job, 0); }
int jobcomp_p_record_job_start(void *job, uint32_t event) { return 0; }
void *jobcomp_p_get_jobs(void *conditions) { return NULL; }
