package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/ottla/ottla/broker"
)

func init() {
	register("soak", "20 minutes of load and rebalances on three nodes, which must leave memory, goroutines and open files flat", runSoak)
}

const (
	soakPartitions = 6
	quarters       = 4
)

// gauge is something that must not grow. It is flat if its median in the last quarter
// is within a tenth, plus slack, of that in the second. The first quarter warms up.
type gauge struct {
	name    string
	slack   float64 // for what the clients of the moment happen to hold
	read    func() float64
	samples [quarters][]float64
}

func (g *gauge) isFlat() bool {
	return median(g.samples[quarters-1]) <= 1.1*median(g.samples[1])+g.slack
}

// runSoak has the brokers and their clients in this process, so that a leak in either shows in its figures.
func runSoak(ctx context.Context, e *env) error {
	length, samples := time.Duration(e.size(1200, 2))*time.Second, e.size(240, 8)
	data, err := e.tempDir()
	if err != nil {
		return err
	}
	c, err := startSoakCluster(ctx, e, data)
	if err != nil {
		return err
	}
	load := &soakLoad{addrs: c.addrs, turn: time.Duration(e.size(5000, 300)) * time.Millisecond}
	load.topic, err = c.topic(ctx, soakPartitions, "min.insync.replicas=2", "segment.bytes=1048576", "retention.bytes=4194304")
	if err != nil {
		return err
	}
	gauges := soakGauges(data)
	began := time.Now()
	cpu := processCPU()
	err = load.during(ctx, func(ctx context.Context) {
		for i := 0; i < samples && sleep(ctx, time.Until(began.Add(length*time.Duration(i+1)/time.Duration(samples)))); i++ {
			for _, g := range gauges {
				quarter := &g.samples[i*quarters/samples]
				*quarter = append(*quarter, g.read())
			}
		}
	})
	if err != nil {
		return err
	}
	e.printf("%v on three nodes, at %.1f%% of a core. %s.\n\n", length, 100*float64(processCPU()-cpu)/float64(time.Since(began)), load.summary())
	rows := []string{"brokers and clients, median\tfirst quarter\tsecond\tthird\tfourth"}
	for _, g := range gauges {
		cells := []string{g.name}
		for _, quarter := range g.samples {
			cells = append(cells, strings.TrimSuffix(fmt.Sprintf("%.1f", median(quarter)), ".0"))
		}
		rows = append(rows, strings.Join(cells, "\t"))
		if !e.quick && !g.isFlat() { // a quick run is all warm-up
			err = errors.Join(err, fmt.Errorf("not flat: %s", g.name))
		}
	}
	e.table(rows...)
	return err
}

func startSoakCluster(ctx context.Context, e *env, data string) (*cluster, error) {
	b, err := broker.New(broker.Config{
		Listen: "127.0.0.1:0", Nodes: 3, DataDir: data,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		// By default a broker remembers each producer for a day, which over 20 minutes looks like a leak.
		Settings: map[string]string{"log.retention.check.interval.ms": "5000", "producer.id.expiration.ms": "60000"},
	})
	if err != nil {
		return nil, err
	}
	if err := b.Start(ctx); err != nil {
		return nil, err
	}
	return e.adopt(ottlaName, b.Addrs(), 0, sync.OnceValue(func() error { return b.Shutdown(context.WithoutCancel(ctx)) }))
}

func soakGauges(data string) []*gauge {
	self := process(os.Getpid())
	return []*gauge{
		{name: "live heap, MiB", slack: 0.1, read: func() float64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // pools let go of their contents at the second
			runtime.ReadMemStats(&stats)
			return float64(stats.HeapAlloc) / mebibyte
		}},
		{name: "resident memory, MiB", slack: 4, read: func() float64 { return float64(self.residentBytes()) / mebibyte }},
		{name: "goroutines", slack: 5, read: func() float64 { return float64(runtime.NumGoroutine()) }},
		{name: "open files", slack: 5, read: func() float64 { return float64(self.openFiles()) }},
		{name: "disk, MiB", slack: 4, read: func() float64 { return float64(diskUse(data)) / mebibyte }},
	}
}

func diskUse(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				bytes += info.Size()
			}
		}
		return nil // retention deletes files under the walk
	})
	return bytes
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
