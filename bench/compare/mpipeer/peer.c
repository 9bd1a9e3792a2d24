// hcaperf's tests of MPI, for any C library: peer TEST BYTES ROUNDS prints the seconds for one round.
// As there, buffers are on the heap, a tenth as many rounds warm up, and mpi_bw has 64 messages in flight.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW 64

static int rank, bytes;
static void *out, *in;

static void send_to(int other, int n, int tag) { MPI_Send(out, n, MPI_BYTE, other, tag, MPI_COMM_WORLD); }

static void receive_from(int other, int n, int tag) {
	MPI_Recv(in, n, MPI_BYTE, other, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void ping_pong(void) {
	if (rank == 0) {
		send_to(1, bytes, 0);
		receive_from(1, bytes, 0);
	} else if (rank == 1) {
		receive_from(0, bytes, 0);
		send_to(0, bytes, 0);
	}
}

static void stream(void) {
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];
	if (rank == 0) {
		for (int i = 0; i < WINDOW; i++) MPI_Isend(out, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD, requests + i);
		MPI_Waitall(WINDOW, requests, statuses);
		receive_from(1, 0, 1);
	} else if (rank == 1) {
		for (int i = 0; i < WINDOW; i++) MPI_Irecv(in, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, requests + i);
		MPI_Waitall(WINDOW, requests, statuses);
		send_to(0, 0, 1);
	}
}

static void sum(void) { MPI_Allreduce(out, in, bytes / sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); }

static double seconds_for(void (*round)(void), int rounds) {
	MPI_Barrier(MPI_COMM_WORLD);
	double began = MPI_Wtime();
	while (rounds-- > 0) round();
	return MPI_Wtime() - began;
}

int main(int argc, char **argv) {
	void (*round)(void) = NULL;
	int rounds = 0;
	if (argc == 4) {
		if (!strcmp(argv[1], "mpi_lat")) round = ping_pong;
		if (!strcmp(argv[1], "mpi_bw")) round = stream;
		if (!strcmp(argv[1], "mpi_allreduce")) round = sum;
		bytes = atoi(argv[2]), rounds = atoi(argv[3]);
	}
	if (!round || bytes < 1 || rounds < 1 || !(out = calloc(bytes, 1)) || !(in = calloc(bytes, 1))) {
		fputs("usage: peer mpi_lat|mpi_bw|mpi_allreduce BYTES ROUNDS\n", stderr);
		return 2;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (size_t i = 0; i < bytes / sizeof(double); i++) ((double *)out)[i] = i + rank;
	seconds_for(round, rounds < 10 ? 1 : rounds / 10);
	double seconds = seconds_for(round, rounds);
	if (rank == 0) printf("%g\n", seconds / rounds);
	return MPI_Finalize();
}
