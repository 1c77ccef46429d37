package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/ottla/ottla/interop/ottlaproc"
)

// env is what a benchmark gets: its size, its output and its servers.
type env struct {
	quick  bool
	kafka  bool
	rounds int
	// only and clients narrow a benchmark to the races and the contenders that they match, unless nil.
	only, clients *regexp.Regexp
	out           io.Writer

	binary   string // the ottla command, once built
	cleanups []func()
}

// size picks between the full and the quick size of something.
func (e *env) size(full, quick int) int {
	if e.quick {
		return quick
	}
	return full
}

func (e *env) wants(race string) bool { return e.only == nil || e.only.MatchString(race) }

func (e *env) wantsClient(name string) bool { return e.clients == nil || e.clients.MatchString(name) }

func (e *env) printf(format string, args ...any) { fmt.Fprintf(e.out, format, args...) }

// table prints rows whose cells are separated by tabs, in aligned columns.
func (e *env) table(rows ...string) {
	w := tabwriter.NewWriter(e.out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, strings.Join(rows, "\n"))
	w.Flush()
}

// cleanup has f called when the benchmark ends, latest first.
func (e *env) cleanup(f func()) { e.cleanups = append(e.cleanups, f) }

func (e *env) close() {
	for _, f := range slices.Backward(e.cleanups) {
		f()
	}
}

// tempDir returns a new directory that goes when the benchmark ends.
func (e *env) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "ottla-bench-")
	if err == nil {
		e.cleanup(func() { os.RemoveAll(dir) })
	}
	return dir, err
}

// ottlaBinary builds the ottla command, once, and returns its path.
func (e *env) ottlaBinary(ctx context.Context) (string, error) {
	if e.binary != "" {
		return e.binary, nil
	}
	dir, err := e.tempDir()
	if err != nil {
		return "", err
	}
	e.binary, err = ottlaproc.Build(ctx, dir)
	return e.binary, err
}
