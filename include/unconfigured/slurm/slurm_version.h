/* Stands in for the header that Slurm's ./configure writes. The build reads the version from META. */
#pragma once

#define SLURM_VERSION_NUMBER SLEDGER_SLURM_VERSION

#define SLURM_VERSION_NUM(major, minor, micro) ((major) * 0x10000 + (minor) * 0x100 + (micro))
#define SLURM_VERSION_MAJOR(version) ((version) / 0x10000 % 0x100)
#define SLURM_VERSION_MINOR(version) ((version) / 0x100 % 0x100)
#define SLURM_VERSION_MICRO(version) ((version) % 0x100)
