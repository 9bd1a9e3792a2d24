// Stencil solves the wave equation for two sources on a pond, and draws their interference as a PNG.
// The ranks form a grid. Each computes the inside of its tile while it swaps edges with its neighbours.
// The picture is the same, byte for byte, for any number of ranks.
//
//	hcarun -np 4 stencil --out waves.png
package main

import (
	"bytes"
	"context"
	"flag"
	"image"
	"image/color"
	"image/png"
	"log"
	"os"

	"github.com/softhca/softhca/mpi"
)

var (
	size  = flag.Int("size", 400, "the width and height of the pond, in cells")
	steps = flag.Int("steps", 330, "how many steps of time to take")
	out   = flag.String("out", "waves.png", "the file to write")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	world, err := mpi.Init(context.Background(), nil)
	if err == nil {
		err = simulate(world)
	}
	if err == nil {
		err = world.Finalize()
	}
	if err != nil {
		log.Fatal(err) // the launcher then ends the other ranks
	}
}

func simulate(world *mpi.Comm) error {
	dims := make([]int, 2)
	if err := mpi.DimsCreate(world.Size(), dims); err != nil {
		return err
	}
	grid, err := world.CartCreate(dims, nil)
	if err != nil {
		return err
	}
	t, err := newTile(grid)
	for step := 0; step < *steps && err == nil; step++ {
		err = t.advance(step)
	}
	if err != nil {
		return err
	}
	return draw(grid, t.shades())
}

// draw has rank 0 receive each rank's pixels straight into their place in the picture, and write that.
func draw(grid *mpi.Comm, pixels []uint8) error {
	if grid.Rank() != 0 {
		return mpi.Send(grid, pixels, 0, pictureTag)
	}
	picture := image.NewPaletted(image.Rect(0, 0, *size, *size), blues())
	requests := []mpi.Request{mpi.Isend(grid, pixels, 0, pictureTag)}
	for rank := range grid.Size() {
		area, err := areaOf(grid, rank)
		if err != nil {
			return err
		}
		place := mpi.Subarray([]int{*size, *size}, []int{area.Dy(), area.Dx()}, []int{area.Min.Y, area.Min.X})
		requests = append(requests, mpi.Irecv(grid, picture.Pix, rank, pictureTag, place))
	}
	if err := mpi.WaitAll(requests...); err != nil {
		return err
	}
	var file bytes.Buffer
	if err := png.Encode(&file, picture); err != nil {
		return err
	}
	return os.WriteFile(*out, file.Bytes(), 0o666)
}

func blues() (palette color.Palette) {
	for i := range 256 {
		palette = append(palette, color.RGBA{uint8(i * i / 255), uint8(i), uint8(80 + i*175/255), 255})
	}
	return palette
}
