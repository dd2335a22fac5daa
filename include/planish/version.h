/* The version of these headers. pln_version() gives that of the library which is running.
 * The build and the Python package read their version from here. */
#ifndef PLANISH_VERSION_H
#define PLANISH_VERSION_H

#define PLN_VERSION_MAJOR 1
#define PLN_VERSION_MINOR 0
#define PLN_VERSION_PATCH 0

/* One number that grows with each release: 1.2.3 is 1002003. */
#define PLN_VERSION_NUMBER                                                                         \
    (PLN_VERSION_MAJOR * 1000000 + PLN_VERSION_MINOR * 1000 + PLN_VERSION_PATCH)

#endif
