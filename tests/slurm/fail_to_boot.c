/* fail-to-boot LIBSLURM JOB: tells the controller what a site's ResumeProgram does when a job's node does not come up. */
#include <dlfcn.h>
#include <stdint.h>
#include <stddef.h>

#define JOB_RECONFIG_FAIL (1u << 17)

int main(int count, char **words)
{
	void *slurm = count == 3 ? dlopen(words[1], RTLD_LAZY | RTLD_GLOBAL) : NULL;
	void *answer = NULL;
	if (!slurm)
		return 1;
	((void (*)(const char *)) dlsym(slurm, "slurm_init"))(NULL);
	/* A job that may not be requeued is refused, and fails. */
	/* slurm_requeue's own arguments have changed between releases, and these have not. */
	((int (*)(char *, uint32_t, void **)) dlsym(slurm, "slurm_requeue2"))(words[2], JOB_RECONFIG_FAIL, &answer);
	return 0;
}
