package ottlaproc

import (
	"archive/zip"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// Release is the commit of the last release.
const Release = "816066a29b9ad4dfb9d462b964daaef68fbae3c5"

// BuildWithRelease compiles a one-file program with the SDK of the last release, which it takes
// from the repository's history. It returns the path of the binary, in the user's cache directory.
func BuildWithRelease(ctx context.Context, sourceFile string) (string, error) {
	source, err := os.ReadFile(sourceFile)
	if err != nil {
		return "", err
	}
	const binary = "program.exe" // Windows needs the suffix, and the others do not mind it.
	dir, err := kafkatest.Cached("release-"+Release[:7], source, func(dir string) error {
		tree := filepath.Join(dir, "source")
		defer os.RemoveAll(tree)
		if err := exportRelease(ctx, tree); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(tree, "examples", "program.go"), source, 0o644); err != nil {
			return err
		}
		cmd := exec.Command("go", "build", "-buildvcs=false", "-o", filepath.Join(dir, binary), "./examples/program.go")
		cmd.Dir = tree
		_, err := child.Output(ctx, cmd)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("building %s with the last release: %w", sourceFile, err)
	}
	return filepath.Join(dir, binary), nil
}

func exportRelease(ctx context.Context, dir string) error {
	root, err := child.Output(ctx, exec.Command("git", "rev-parse", "--show-toplevel"))
	if err != nil {
		return fmt.Errorf("it needs a clone of the repository: %w", err)
	}
	archive, err := child.Output(ctx, exec.Command("git", "-C", strings.TrimSpace(root), "archive", "--format=zip", Release))
	if err != nil {
		return fmt.Errorf("%w; if the clone is shallow, run git fetch --unshallow", err)
	}
	files, err := zip.NewReader(strings.NewReader(archive), int64(len(archive)))
	if err != nil {
		return err
	}
	return os.CopyFS(dir, files)
}
