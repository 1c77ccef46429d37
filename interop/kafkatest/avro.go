package kafkatest

import (
	"context"
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/ottla/ottla/interop/child"
)

//go:embed avro.pom.xml
var avroPOM []byte

// RunWithAvro runs a .java file with Apache Avro's jars on its class path, and returns its standard output.
func RunWithAvro(ctx context.Context, stdin, sourceFile string) (string, error) {
	jars, err := fetchJars(ctx, "avro", avroPOM)
	if err != nil {
		return "", err
	}
	classpath := filepath.Join(jars, "*")
	classes, err := compile(ctx, sourceFile, "avro", classpath)
	if err != nil {
		return "", err
	}
	class := strings.TrimSuffix(filepath.Base(sourceFile), ".java")
	cmd := exec.Command("java", append(JVM{}.flags(), "-cp", classpath+string(os.PathListSeparator)+classes, class)...)
	cmd.Stdin = strings.NewReader(stdin)
	return child.Output(ctx, cmd)
}
