/* Stands in for RAPL's counter and for /proc/stat, on a node whose package draws 100 W while 4 cores are busy.
 *
 *   meter COUNTER STAT    keep both files up to date; the counter wraps at 1000 J, first after three seconds
 */

#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static long microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int main(int count, char **word)
{
	int counter = open(word[1], O_WRONLY), stat = open(word[2], O_WRONLY);
	for (long start = microseconds(); counter >= 0 && stat >= 0; usleep(10000)) {
		long passed = microseconds() - start;
		lseek(counter, 0, SEEK_SET);
		dprintf(counter, "%010ld\n", (700000000 + passed * 100) % 1000000000);
		lseek(stat, 0, SEEK_SET);
		dprintf(stat, "cpu %010ld 0 0 %010ld 0 0 0 0\n", passed * 4 / 10000, passed);
	}
	return 1;
}
