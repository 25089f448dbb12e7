/*
 * What the SPANK plugin binds. The first two headers are public, and fixed within a major release of Slurm.
 * The last is private: the plugin reads only whole numbers at the beginning of two of its structs.
 */

#include "config.h"

#include <slurm/slurm.h>
#include <slurm/spank.h>

#include "src/plugins/gres/common/gres_c_s.h"
