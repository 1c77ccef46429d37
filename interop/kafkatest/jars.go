// Package kafkatest runs Apache Kafka, its tools, ZooKeeper and small Java
// programs as child processes, for tests and benchmarks. It needs Java 17 and,
// the first time, Maven. Everything listens on loopback.
package kafkatest

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// The releases of Apache Kafka that tests run. Version is the one that runs unless another is asked for.
const (
	Version   = "4.4.0"
	Version40 = "4.0.2"
	Version39 = "3.9.2"
)

//go:embed pom.xml
var pom []byte

const copyJarsGoal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"

// Jars returns the directory that holds Kafka's jars. The first call on a
// machine fetches them with Maven, into the user's cache directory.
func Jars(ctx context.Context) (string, error) {
	return JarsOf(ctx, Version)
}

// JarsOf is Jars for a given release.
func JarsOf(ctx context.Context, version string) (string, error) {
	// Kafka 3 brings a logger of its own, which would keep the harness from seeing it start.
	return fetchJars(ctx, "kafka-"+version, pom, "-Dkafka.version="+version, "-DexcludeArtifactIds=slf4j-reload4j")
}

func fetchJars(ctx context.Context, name string, pom []byte, flags ...string) (string, error) {
	return Cached(name, pom, func(dir string) error {
		pomFile := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(pomFile, pom, 0o644); err != nil {
			return err
		}
		return build(ctx, "mvn", append(flags, "--batch-mode", "--quiet", "--file", pomFile, copyJarsGoal,
			"-DincludeScope=runtime", "-DoutputDirectory="+dir)...)
	})
}

// compile returns a directory with the classes of one Java source file.
func compile(ctx context.Context, sourceFile, version, classpath string) (string, error) {
	source, err := os.ReadFile(sourceFile)
	if err != nil {
		return "", err
	}
	return Cached("classes-"+version, source, func(dir string) error {
		return build(ctx, "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC",
			"-proc:none", "-encoding", "UTF-8", "-cp", classpath, "-d", dir, sourceFile)
	})
}

// Cached returns the cache directory for this name and input, and has fill
// make its contents if it is not there. The directory appears by a rename, so
// processes that race, or die half-way, never leave a partial one in use.
func Cached(name string, input []byte, fill func(dir string) error) (string, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(input)
	dir := filepath.Join(root, "ottla", fmt.Sprintf("%s-%x", name, sum[:6]))
	if isDir(dir) {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return "", err
	}
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(partial)
	if err := fill(partial); err != nil {
		return "", err
	}
	if err := os.Rename(partial, dir); err != nil && !isDir(dir) {
		return "", err
	}
	return dir, nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func build(ctx context.Context, tool string, args ...string) error {
	if _, err := exec.LookPath(tool); err != nil {
		return fmt.Errorf("%w; interop/run installs Java 17 and Maven", err)
	}
	if out, err := exec.CommandContext(ctx, tool, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", tool, err, out)
	}
	return nil
}
