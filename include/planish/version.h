/* The version of these headers. pln_version() gives that of the library which is running.
 * The build and the Python package read their version from here. */
#ifndef PLANISH_VERSION_H
#define PLANISH_VERSION_H

#define PLN_VERSION_MAJOR 0
#define PLN_VERSION_MINOR 1
#define PLN_VERSION_PATCH 0

#endif
