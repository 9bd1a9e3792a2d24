package mpi_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/softhca/softhca/mpi"
)

func Example() {
	ctx := context.Background()
	err := mpi.Run(ctx, 4, nil, func(world *mpi.Comm) error {
		sum := []int{world.Rank()}
		if err := mpi.Allreduce(world, sum, sum, mpi.Sum[int]()); err != nil {
			return err
		}
		if sum[0] != 6 {
			return fmt.Errorf("the sum is %d", sum[0])
		}
		return nil
	})
	fmt.Println(err)
	// Output: <nil>
}

func ExampleRun_deadlock() {
	err := mpi.Run(context.Background(), 2, &mpi.Config{EagerLimit: mpi.Off}, func(world *mpi.Comm) error {
		buf, other := []int{0}, 1-world.Rank()
		if err := mpi.Send(world, buf, other, 0); err != nil { // both send first
			return err
		}
		_, err := mpi.Recv(world, buf, other, 0)
		return err
	})
	fmt.Println(errors.Is(err, mpi.ErrDeadlock))
	// Output: true
}

func ExampleProbe() {
	type particle struct {
		ID       int32
		Position [3]float64
	}
	err := mpi.Run(context.Background(), 2, nil, func(world *mpi.Comm) error {
		if world.Rank() == 0 {
			return mpi.Send(world, []particle{{ID: 7}, {ID: 8}}, 1, 0)
		}
		status, err := mpi.Probe[particle](world, mpi.AnySource, mpi.AnyTag)
		if err != nil {
			return err
		}
		particles := make([]particle, status.Count)
		_, err = mpi.Recv(world, particles, status.Source, status.Tag)
		fmt.Println(particles)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [{7 [0 0 0]} {8 [0 0 0]}]
}

func ExampleVector() {
	err := mpi.Run(context.Background(), 2, nil, func(world *mpi.Comm) error {
		if world.Rank() == 0 {
			matrix := []int{
				1, 2, 3,
				4, 5, 6,
			}
			return mpi.Send(world, matrix[1:], 1, 0, mpi.Vector(2, 1, 3))
		}
		column := make([]int, 2)
		_, err := mpi.Recv(world, column, 0, 0)
		fmt.Println(column) // [2 5]
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [2 5]
}

func ExampleAllreduceInit() {
	ctx := context.Background()
	err := mpi.Run(ctx, 3, nil, func(world *mpi.Comm) error {
		own, worst := make([]float64, 1), []float64{1}
		reduction, err := mpi.AllreduceInit(world, own, worst, mpi.Max[float64]())
		if err != nil {
			return err
		}
		defer reduction.Free()
		for residual := float64(world.Rank()); worst[0] > 0.1 && err == nil; residual /= 2 {
			own[0] = residual
			if err = reduction.Start(); err == nil {
				_, err = reduction.Wait(ctx)
			}
		}
		if world.Rank() == 0 {
			fmt.Println(worst)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [0.0625]
}

func ExampleComm_Split() {
	err := mpi.Run(context.Background(), 6, nil, func(world *mpi.Comm) error {
		half, err := world.Split(world.Rank()%2, 0)
		if err != nil {
			return err
		}
		members := make([]int, half.Size())
		err = mpi.Allgather(half, []int{world.Rank()}, members)
		if world.Rank() == 1 {
			fmt.Println(members)
		}
		return errors.Join(err, half.Free())
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [1 3 5]
}

func ExampleWin() {
	err := mpi.Run(context.Background(), 4, nil, func(world *mpi.Comm) error {
		win, err := mpi.WinAllocate[int64](world, 1)
		if err != nil {
			return err
		}
		err = errors.Join(
			win.Fence(mpi.NoPrecede),
			win.Accumulate([]int64{10}, 0, 0, mpi.Sum[int64]()), // at rank 0, offset 0
			win.Fence(mpi.NoSucceed),
		)
		if world.Rank() == 0 {
			fmt.Println(win.Local()) // [40], with four ranks
		}
		return errors.Join(err, win.Free())
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output: [40]
}

func ExampleFile() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "checkpoint")
	err = mpi.Run(context.Background(), 3, nil, func(world *mpi.Comm) error {
		state := []byte{'a' + byte(world.Rank()), '.'}
		file, err := mpi.OpenFile(world, path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o666)
		if err != nil {
			return err
		}
		offset := int64(world.Rank() * len(state)) // in bytes
		return errors.Join(mpi.WriteAtAll(file, offset, state), file.Sync(), file.Close())
	})
	written, _ := os.ReadFile(path)
	fmt.Println(string(written), err)
	// Output: a.b.c. <nil>
}
