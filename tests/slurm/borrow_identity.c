/* A SPANK plugin that does what Slurm 24.11 does for an instant at the end of the extern step:
 * while the exit hooks run, another thread has made the whole process the job's user. */

#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

const char plugin_name[] = "borrow_identity";
const char plugin_type[] = "spank";
const uint32_t plugin_version = SLURM_VERSION;

enum { IN_SLURMSTEPD = 2, ALICE = 5001 };

int spank_context(void);

static void *give_back(void *nothing)
{
	usleep(50000);
	return seteuid(0) ? NULL : nothing;
}

int slurm_spank_exit(void)
{
	pthread_t thread;
	if (spank_context() != IN_SLURMSTEPD)
		return 0;
	return seteuid(ALICE) ?: pthread_create(&thread, NULL, give_back, NULL);
}
