package kafkatest

import (
	"context"
	_ "embed"
	"os/exec"
	"path/filepath"
)

//go:embed mirror.pom.xml
var mirrorPOM []byte

// MirrorMakerJars is [Jars] for MirrorMaker 2.
func MirrorMakerJars(ctx context.Context) (string, error) {
	return fetchJars(ctx, "mirror-maker", mirrorPOM)
}

// MirrorMaker prepares a MirrorMaker 2 process with a .properties file. Start the command with [child.Start].
func MirrorMaker(ctx context.Context, settingsFile string) (*exec.Cmd, error) {
	jars, err := MirrorMakerJars(ctx)
	if err != nil {
		return nil, err
	}
	args := append(JVM{}.flags(), "-cp", filepath.Join(jars, "*"), "org.apache.kafka.connect.mirror.MirrorMaker", settingsFile)
	return exec.Command("java", args...), nil
}
