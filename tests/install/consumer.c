/* SPDX-License-Identifier: BSD-3-Clause */
/* A C program from outside the tree. It pulls in the roce driver, and has an exception thrown and
 * caught inside the library, so it links and runs only if the library's needs are all declared. */

#include <rdmadev.h>
#include <rte_version.h>

#include <errno.h>
#include <stdio.h>

int main(void)
{
    struct rdmadev_device *device = NULL;
    const int result = rdmadev_open("roce,no_such_key=1", &device);

    printf("rdmadev %s on %s: %s\n", rdmadev_version(), rte_version(), rdmadev_last_error());
    return result == -EINVAL ? 0 : 1;
}
