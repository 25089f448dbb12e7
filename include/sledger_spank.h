/* What the SPANK plugin binds. Both headers are public, and fixed within a major release of Slurm. */

#include <slurm/slurm.h>
#include <slurm/spank.h>
