/* SPDX-License-Identifier: BSD-3-Clause */
/* A C program from outside the tree. It pulls in the drivers, and has an exception thrown and
 * caught inside the library, so it links and runs only if the library's needs are all declared. It
 * prints why each argument is no device. */

#include <rdmadev.h>
#include <rte_version.h>

#include <stdio.h>

int main(int argc, char **argv)
{
    printf("rdmadev %s on %s\n", rdmadev_version(), rte_version());
    for (int i = 1; i < argc; ++i) {
        struct rdmadev_device *device = NULL;
        if (rdmadev_open(argv[i], &device) == 0) {
            return 1;
        }
        printf("%s\n", rdmadev_last_error());
    }
    return 0;
}
