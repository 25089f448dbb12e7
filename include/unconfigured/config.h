/*
 * Stands in for the header that Slurm's ./configure writes, when the source was merely unpacked.
 * None of configure's findings changes the layout of the structures that we read.
 */
#pragma once

#define HAVE___BUILTIN_BSWAP64 1
