package kafkatest

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ottla/ottla/interop/child"
)

// The main classes of Kafka's tools. Any other class in its jars works too.
const (
	ConsoleProducer     = "org.apache.kafka.tools.ConsoleProducer"
	ConsoleConsumer     = "org.apache.kafka.tools.consumer.ConsoleConsumer"
	ConsumerGroups      = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	Topics              = "org.apache.kafka.tools.TopicCommand"
	DumpLogSegments     = "org.apache.kafka.tools.DumpLogSegments"
	ProducerPerformance = "org.apache.kafka.tools.ProducerPerformance"
	ConsumerPerformance = "org.apache.kafka.tools.ConsumerPerformance"
)

// JVM says how to start Java. The zero value starts quickly and stays small.
type JVM struct {
	// Production uses the heap, collector and compiler of Kafka's own start
	// script. Benchmarks need it: the quick flags give up peak speed.
	Production bool
	// LogLevel is what goes to standard error: "warn" unless set.
	LogLevel string
	// Version is the release of Kafka on the class path: the package's [Version] unless set.
	Version string
	// Jars, if set, is a directory of jars to have on the class path in place of Kafka's.
	Jars string
	// Flags go to the JVM, after the others.
	Flags []string
}

// Command prepares a Java process with Kafka's jars on its class path. Main is
// a class name, or the path of a .java file with no package line, which is
// compiled once and cached. Start the command with [child.Start].
func (j JVM) Command(ctx context.Context, main string, args ...string) (*exec.Cmd, error) {
	version := cmp.Or(j.Version, Version)
	jars, err := JarsOf(ctx, version)
	if err != nil {
		return nil, err
	}
	classpath := filepath.Join(cmp.Or(j.Jars, jars), "*")
	if class, isSource := strings.CutSuffix(filepath.Base(main), ".java"); isSource {
		classes, err := compile(ctx, main, version, classpath)
		if err != nil {
			return nil, err
		}
		main, classpath = class, classpath+string(os.PathListSeparator)+classes
	}
	return exec.Command("java", slices.Concat(j.flags(), j.Flags, []string{"-cp", classpath, main}, args)...), nil
}

// Run runs a class or a .java file to its end and returns its standard output.
func (j JVM) Run(ctx context.Context, stdin, main string, args ...string) (string, error) {
	cmd, err := j.Command(ctx, main, args...)
	if err != nil {
		return "", err
	}
	cmd.Stdin = strings.NewReader(stdin)
	return child.Output(ctx, cmd)
}

func (j JVM) flags() []string {
	level := j.LogLevel
	if level == "" {
		level = "warn"
	}
	common := []string{
		"-XX:-UsePerfData", // a killed JVM would leave its counters file behind
		"-Dfile.encoding=UTF-8",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=" + level,
	}
	if j.Production {
		return append(common, "-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
			"-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15")
	}
	return append(common, "-Xms96m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1",
		"-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote", "-XX:-PrintWarnings")
}
