package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	largestSize   = 64 << 20
	longestDirect = 4 << 20
	sweepRuns     = 3
)

// curve is one line of a plot.
type curve struct {
	name string
	at   func(size int) measure
}

// plot shows a figure at every power of two.
type plot struct {
	file, title, unit string
	curves            []curve
}

// rounds makes each run last some tens of milliseconds. Each round moves a number of messages.
func rounds(size, messages int) int { return max(2, min(100_000, (256<<20)/size)/messages) }

func verbsCurves(test, key, ucxTest string, column ucxColumn, args ...string) []curve {
	iters := func(size int) string { return strconv.Itoa(max(rounds(size, 1), 8)) }
	ours := func(memory string) func(int) measure {
		return func(size int) measure {
			path := "direct"
			if size > longestDirect && memory == "alloc" {
				path = "daemon"
			}
			return hcaperf(key, test, "--size", strconv.Itoa(size), "--iters", iters(size), "--memory", memory, "--path", path)
		}
	}
	return []curve{{"softhca, AllocMR", ours("alloc")}, {"softhca, RegMR", ours("heap")}, {"UCX", func(size int) measure {
		return ucx(column, ucxTest, append(args, "-s", strconv.Itoa(size), "-n", iters(size), "-w", "2")...).measure
	}}}
}

func mpiCurves(test, unit string, messages int) []curve {
	job := func(size int) mpiJob { return mpiJob{test, 2, size, rounds(size, messages)} }
	return []curve{
		{"softhca", func(size int) measure { return job(size).ours(unit) }},
		{"Open MPI", func(size int) measure { return job(size).theirs(unit, openMPIShared).measure }},
		{"MPICH", func(size int) measure { return job(size).theirs(unit, mpich).measure }},
	}
}

var plots = []plot{
	{"send-latency", "Verbs: latency of a send", microseconds, verbsCurves("send_lat", "latency_us", "tag_lat", ucxLatency)},
	{"send-bandwidth", "Verbs: bandwidth of sends", gigabytes, verbsCurves("send_bw", "gbytes_per_s", "tag_bw", ucxBandwidth, "-O", window)},
	{"mpi-latency", "MPI: latency", microseconds, mpiCurves("mpi_lat", microseconds, 1)},
	{"mpi-bandwidth", "MPI: bandwidth", gigabytes, mpiCurves("mpi_bw", gigabytes, mpiWindow)},
}

// measure returns a line for each size, with the median of each curve's alternating runs.
func (p plot) measure(t *tools) (string, error) {
	var data strings.Builder
	for size := 1; size <= largestSize; size *= 2 {
		runs := make([][]float64, len(p.curves))
		for i := range sweepRuns * len(p.curves) {
			c := i % len(p.curves)
			figure, err := p.curves[c].at(size)(t)
			if err != nil {
				return "", fmt.Errorf("%s of %d B: %w", p.curves[c].name, size, err)
			}
			runs[c] = append(runs[c], figure)
		}
		fmt.Fprint(&data, size)
		for _, figures := range runs {
			fmt.Fprintf(&data, " %.4g", median(figures))
		}
		data.WriteByte('\n')
	}
	return data.String(), nil
}

const plotScript = `set terminal svg size 480,340 font "sans-serif,12" background "white"
set title %q
set ylabel %q
set logscale x 2
set logscale y
set xrange [1:%d]
set xtics ("1 B" 1, "32 B" 32, "1 KiB" 1024, "32 KiB" 32768, "1 MiB" 1048576, "32 MiB" 33554432)
set grid
set key %s
set linetype 1 linecolor "#0072b2" linewidth 2 pointtype 7 pointsize 0.4
set linetype 2 linecolor "#009e73" linewidth 1.5 pointtype 5 pointsize 0.35
set linetype 3 linecolor "#d55e00" linewidth 1.5 pointtype 9 pointsize 0.4
$data << END
%sEND
plot %s
`

// draw measures the plot, and writes it into a directory.
func (p plot) draw(t *tools, dir string) error {
	data, err := p.measure(t)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprint(os.Stderr, data)
	var lines []string
	for i, c := range p.curves {
		lines = append(lines, fmt.Sprintf("$data using 1:%d with linespoints title %q", i+2, c.name))
	}
	key := map[string]string{microseconds: "top left", gigabytes: "bottom right"}[p.unit]
	gnuplot := exec.CommandContext(t.ctx, "gnuplot")
	gnuplot.Stdin = strings.NewReader(fmt.Sprintf(plotScript, p.title, p.unit, largestSize, key, data, strings.Join(lines, ", ")))
	svg, err := output(gnuplot)
	if err != nil {
		return fmt.Errorf("%w; on Debian, install gnuplot-nox", err)
	}
	return os.WriteFile(filepath.Join(dir, p.file+".svg"), svg, 0o666)
}
