package kafkatest

import (
	"context"
	_ "embed"
)

//go:embed iam.pom.xml
var iamPOM []byte

// IAMJars is [Jars] for AWS's library that logs Java's client in to Amazon MSK.
func IAMJars(ctx context.Context) (string, error) {
	return fetchJars(ctx, "msk-iam", iamPOM, "-Dkafka.version="+Version)
}
