// Checks every word that MPI moves, at sizes that take each of UCX's protocols: inline, copied, zero-copy and rendezvous.
// Rank 0 prints how many bytes the ranks passed around their ring, which is less than the adapter must have carried.
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD
#define WORD MPI_UINT64_T
#define INCREMENTS 5

static int rank, ranks, left, right;
static long passed;

// No two words of a run are alike, so that stale or misplaced data shows.
static uint64_t word(int owner, int words, int i) { return ((uint64_t)(owner + 1) << 48 | (uint64_t)words << 24 | i) * 0x9e3779b97f4a7c15; }

static uint64_t *fill(uint64_t *buffer, int owner, int words)
{
	for (int i = 0; i < words; i++)
		buffer[i] = word(owner, words, i);
	return buffer;
}

static void expect(const char *what, int i, uint64_t got, uint64_t want)
{
	if (got == want)
		return;
	fprintf(stderr, "rank %d: word %d of %s is %#llx, not %#llx\n", rank, i, what, (unsigned long long)got, (unsigned long long)want);
	MPI_Abort(WORLD, 1);
}

static void expect_from(const char *what, const uint64_t *buffer, int owner, int words)
{
	for (int i = 0; i < words; i++)
		expect(what, i, buffer[i], word(owner, words, i));
}

static void ring(uint64_t *out, uint64_t *in, int words)
{
	MPI_Sendrecv(fill(out, rank, words), words, WORD, right, 0, in, words, WORD, left, 0, WORLD, MPI_STATUS_IGNORE);
	expect_from("a message", in, left, words);
	passed += (long)ranks * words * sizeof *out;
}

static void collectives(uint64_t *out, uint64_t *in, int words)
{
	MPI_Bcast(fill(in, rank, words), words, WORD, ranks - 1, WORLD);
	expect_from("a broadcast", in, ranks - 1, words);

	MPI_Allreduce(fill(out, rank, words), in, words, WORD, MPI_BXOR, WORLD);
	for (int i = 0; i < words; i++) {
		uint64_t all = 0;
		for (int r = 0; r < ranks; r++)
			all ^= word(r, words, i);
		expect("a reduction", i, in[i], all);
	}

	for (int r = 0; r < ranks; r++)
		fill(out + r * words, rank * ranks + r, words);
	MPI_Alltoall(out, words, WORD, in, words, WORD, WORLD);
	for (int r = 0; r < ranks; r++)
		expect_from("an exchange", in + r * words, r * ranks + rank, words);
}

// The window holds the words, and a counter after them.
static void one_sided(int words)
{
	uint64_t *exposed = calloc(words + 1, sizeof *exposed), *own = calloc(words, sizeof *own), one = 1, before;
	MPI_Win window;
	MPI_Win_create(exposed, (words + 1) * sizeof *exposed, sizeof *exposed, MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(fill(own, rank, words), words, WORD, right, 0, words, WORD, window);
	MPI_Win_fence(0, window);
	expect_from("a put", exposed, left, words);
	MPI_Get(own, words, WORD, left, 0, words, WORD, window);
	MPI_Win_fence(0, window);
	expect_from("a get", own, (left + ranks - 1) % ranks, words);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &before, WORD, 0, words, MPI_SUM, window);
		MPI_Win_fence(0, window);
	}
	expect("a counter", 0, exposed[words], rank == 0 ? INCREMENTS * ranks : 0);
	MPI_Win_free(&window);
	free(exposed);
	free(own);
}

int main(int argc, char **argv)
{
	static const int sizes[] = {1, 9, 500, 1025, 8191, 131073};
	static uint64_t in_data[4099];
	uint64_t on_stack[4099];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks, right = (rank + 1) % ranks;
	for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
		// Buffers come and go, which UCX's cache of registrations must notice.
		uint64_t *out = calloc(ranks * sizes[i], sizeof *out), *in = calloc(ranks * sizes[i], sizeof *in);
		ring(out, in, sizes[i]);
		collectives(out, in, sizes[i]);
		free(out);
		free(in);
	}
	ring(on_stack, in_data, 4099);
	ring(in_data, on_stack, 4098);
	one_sided(8191);
	MPI_Barrier(WORLD);
	if (rank == 0)
		printf("checked %ld\n", passed);
	return MPI_Finalize();
}
