// Bench measures Ottla beside other Kafka clients and brokers.
//
//	go run . [flags] [NAME]
//
// Each benchmark is one file that calls register. Run with -h for the list.
package main

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"syscall"
)

const defaultBenchmark = "client"

type benchmark struct {
	about string
	run   func(context.Context, *env) error
}

// benchmarks is written only during initialisation.
var benchmarks = map[string]benchmark{}

// register adds a sub-command. Call it from init. A benchmark checks its own
// results and returns an error if they are wrong, but never for being slow.
func register(name, about string, run func(context.Context, *env) error) {
	benchmarks[name] = benchmark{about, run}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if err := run(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	e := &env{out: os.Stdout}
	defer e.close()
	flag.BoolVar(&e.quick, "quick", false, "a small run that shows only that the benchmark works")
	flag.BoolVar(&e.kafka, "kafka", false, "measure clients against Apache Kafka instead of Ottla's broker")
	flag.IntVar(&e.rounds, "rounds", 5, "rounds of the client benchmark")
	flag.Func("only", "run only the races that match this `regexp`", func(s string) (err error) {
		e.only, err = regexp.Compile(s)
		return err
	})
	flag.Func("clients", "run only the clients that match this `regexp`", func(s string) (err error) {
		e.clients, err = regexp.Compile(s)
		return err
	})
	profile := flag.String("cpuprofile", "", "write a CPU profile of this process to `file`")
	flag.Usage = usage
	flag.Parse()
	name := defaultBenchmark
	if flag.NArg() > 0 {
		name = flag.Arg(0)
		_ = flag.CommandLine.Parse(flag.Args()[1:]) // flags may follow the name; it exits on an error
	}
	b, ok := benchmarks[name]
	if !ok || flag.NArg() > 0 {
		return fmt.Errorf("name one of %v", slices.Sorted(maps.Keys(benchmarks)))
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	e.printf("%s: %s\n%s %s/%s, %d CPUs\n\n", name, b.about, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	return b.run(ctx, e)
}

func usage() {
	fmt.Fprintf(os.Stderr, "Usage: go run . [flags] [NAME]\n\nBenchmarks (default: %s):\n", defaultBenchmark)
	for _, name := range slices.Sorted(maps.Keys(benchmarks)) {
		fmt.Fprintf(os.Stderr, "  %-12s %s\n", name, benchmarks[name].about)
	}
	fmt.Fprintln(os.Stderr, "\nFlags:")
	flag.PrintDefaults()
}
