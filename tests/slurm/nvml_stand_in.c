/* A stand-in for libnvidia-ml.so.1, with four devices whose figures tell them apart.
 *
 * Device N is (N + 1) * 20% busy, has N + 1 GiB in use, and draws (N + 1) * 100 W. As in the real
 * library, a device that a cgroup denies is left out, and the others are numbered from 0.
 * Files in /run/nvml-stand-in change its behaviour: hang-in-init, hang-in-reading, idle, mig.
 * It notes in /run/nvml-stand-in/loaded that it was started.
 */

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define SWITCHES "/run/nvml-stand-in/"

enum { DEVICES = 4, SUCCESS = 0, INVALID_ARGUMENT = 2 };

struct device { unsigned minor; };
struct pci { char short_name[16]; unsigned domain, bus, device, id, subsystem; char name[32]; };
struct memory { unsigned version; unsigned long long total, reserved, free, used; };
struct rates { unsigned gpu, memory; };

static struct device visible[DEVICES];
static unsigned visible_count;

/* It wakes often, so that it would crash if its code, or its caller's, were unloaded. */
static void hang_if(const char *path)
{
	while (access(path, F_OK) == 0)
		usleep(1000);
}

int nvmlInit_v2(void)
{
	close(creat(SWITCHES "loaded", 0644));
	hang_if(SWITCHES "hang-in-init");
	for (unsigned minor = 0; minor < DEVICES; minor++) {
		char path[32];
		snprintf(path, sizeof path, "/dev/nvidia%u", minor);
		int file = open(path, O_RDONLY);
		if (file >= 0 || errno != EPERM)
			visible[visible_count++].minor = minor;
		if (file >= 0)
			close(file);
	}
	return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = visible_count;
	return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device)
{
	if (index >= visible_count)
		return INVALID_ARGUMENT;
	*device = &visible[index];
	return SUCCESS;
}

int nvmlDeviceGetMinorNumber(struct device *device, unsigned *minor)
{
	*minor = device->minor;
	return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(struct device *device, struct pci *pci)
{
	*pci = (struct pci){ .bus = 0x10 + device->minor };
	return SUCCESS;
}

int nvmlDeviceGetMigMode(struct device *device, unsigned *current, unsigned *pending)
{
	*current = *pending = access(SWITCHES "mig", F_OK) == 0;
	return SUCCESS;
}

int nvmlDeviceGetUtilizationRates(struct device *device, struct rates *rates)
{
	hang_if(SWITCHES "hang-in-reading");
	*rates = (struct rates){ .gpu = access(SWITCHES "idle", F_OK) == 0 ? 0 : (device->minor + 1) * 20 };
	return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(struct device *device, struct memory *memory)
{
	memory->used = (device->minor + 1ULL) << 30;
	return SUCCESS;
}

int nvmlDeviceGetTotalEnergyConsumption(struct device *device, unsigned long long *millijoules)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	*millijoules = (now.tv_sec * 1000ULL + now.tv_nsec / 1000000) * (device->minor + 1) * 100;
	return SUCCESS;
}
