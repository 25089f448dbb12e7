/* A job-completion plugin for Slurm 22.05 that tells each job to ours, and then to jobcomp/filetxt. */

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

const char plugin_name[] = "sledger and filetxt";
const char plugin_type[] = "jobcomp/both";
const uint32_t plugin_version = SLURM_VERSION;

static int (*hooks[2])(void *job);

static int load(int place, const char *path, char *location)
{
	void *plugin = dlopen(path, RTLD_LAZY);
	if (!plugin)
		return -1;
	int (*set_location)(char *) = dlsym(plugin, "jobcomp_p_set_location");
	hooks[place] = dlsym(plugin, "jobcomp_p_log_record");
	return set_location(location);
}

int jobcomp_p_set_location(char *location)
{
	return load(0, "/srv/plugins/jobcomp_sledger.so", location) ?:
	       load(1, "/usr/lib/x86_64-linux-gnu/slurm-wlm/jobcomp_filetxt.so", "/srv/log/filetxt");
}

int jobcomp_p_log_record(void *job) { return hooks[0](job) ?: hooks[1](job); }
void *jobcomp_p_get_jobs(void *conditions) { return NULL; }
