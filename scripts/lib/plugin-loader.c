/* plugin-loader PLUGIN...: opens each as Slurm does, but binds every symbol at once, and prints its version. */
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>

int main(int count, char **paths)
{
	printf("glibc %s\n", gnu_get_libc_version());
	for (int index = 1; index < count; index++) {
		void *plugin = dlopen(paths[index], RTLD_NOW);
		const unsigned *version = plugin ? dlsym(plugin, "plugin_version") : NULL;

		if (!version) {
			fprintf(stderr, "%s\n", dlerror());
			return 1;
		}
		printf("Slurm %u.%02u.%u\n", *version >> 16, *version >> 8 & 255, *version & 255);
	}
	return 0;
}
