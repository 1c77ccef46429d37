package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

func init() {
	register("size", "the binary of a program that produces and consumes, beside franz-go with kotel", compareSizes)
}

func compareSizes(ctx context.Context, e *env) error {
	dir, err := e.tempDir()
	if err != nil {
		return err
	}
	builds := []struct{ name, ldflags string }{{"stripped", "-s -w"}, {"default", ""}}
	rows := []string{"build\tOttla, bytes\tfranz-go with kotel, bytes\tOttla's share"}
	for _, build := range builds[:e.size(2, 1)] {
		ours, err := binarySize(ctx, dir, build.ldflags, "github.com/ottla/ottla/examples/hello")
		if err != nil {
			return err
		}
		theirs, err := binarySize(ctx, dir, build.ldflags, "./size/franz")
		if err != nil {
			return err
		}
		if ours > theirs {
			return fmt.Errorf("the %s binary has %d bytes, and that on franz-go only %d", build.name, ours, theirs)
		}
		rows = append(rows, fmt.Sprintf("%s\t%d\t%d\t%.0f%%", build.name, ours, theirs, 100*float64(ours)/float64(theirs)))
	}
	e.table(rows...)
	return nil
}

// binarySize builds a program in this module, so that both have the same versions of what they share.
func binarySize(ctx context.Context, dir, ldflags, program string) (int64, error) {
	binary := filepath.Join(dir, filepath.Base(program))
	if out, err := exec.CommandContext(ctx, "go", "build", "-ldflags", ldflags, "-o", binary, program).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("build %s: %w\n%s", program, err, out)
	}
	info, err := os.Stat(binary)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}
