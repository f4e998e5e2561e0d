/* SPDX-License-Identifier: BSD-3-Clause */
/* A small MPI job: messages of each size go round a ring, and every byte is checked. */

#include <mpi.h>
#include <stdio.h>

enum { LARGEST = 1 << 20 };

int main(int argc, char **argv)
{
    static unsigned char out[LARGEST];
    static unsigned char in[LARGEST];
    int rank = 0;
    int ranks = 0;
    int wrong = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int before = (rank + ranks - 1) % ranks;
    for (int size = 1; size <= LARGEST; size *= 2) {
        for (int at = 0; at < size; at++) {
            out[at] = (unsigned char)(at % 251 + rank + size);
        }
        MPI_Sendrecv(out, size, MPI_BYTE, (rank + 1) % ranks, 0, in, size, MPI_BYTE, before, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < size; at++) {
            wrong += in[at] != (unsigned char)(at % 251 + before + size);
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0 && wrong == 0) {
        printf("%d ranks agree\n", ranks);
    }
    MPI_Finalize();
    return wrong != 0;
}
