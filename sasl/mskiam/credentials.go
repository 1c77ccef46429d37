package mskiam

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"

	"github.com/ottla/ottla/internal/login"
)

const (
	// A role's session name is part of the principal, and a broker refuses to renew a login as another principal.
	// So the name must not change at each renewal, as the one that AWS's library makes up would.
	defaultSessionName = "aws-msk-iam-auth"
	// Keys that state no expiry are kept only for a burst of connections, since tools write new ones into the shared files.
	assumedLife = 6 * time.Second
	// AWS's library lets a request outlive its caller's context, so it needs a limit of its own.
	requestTimeout = 30 * time.Second
)

var errNoRegion = login.Refusal("the broker's host name does not tell the cluster's region: set AWS_REGION, sasl.aws.region or mskiam.Config.Region")

// identity is what AWS's library has found.
type identity struct {
	keys aws.Credentials
	// region is that of the environment or the profile, or else the cluster's.
	region string
}

// findIdentity reads the environment and the shared files anew. clusterRegion may be empty.
func (c Config) findIdentity(ctx context.Context, clusterRegion string) (found identity, expiry time.Time, err error) {
	loaded, err := c.load(ctx, clusterRegion)
	switch {
	case err != nil:
		return found, expiry, login.Refusal("read AWS's settings: %w", err)
	case loaded.Region == "":
		return found, expiry, errNoRegion
	}
	keys, err := retrieve(ctx, loaded.Credentials)
	if err == nil && c.Role.ARN != "" {
		keys, err = c.Role.assume(ctx, loaded, keys)
	}
	if err != nil {
		return found, expiry, err
	}
	expiry = time.Now().Add(assumedLife)
	if keys.CanExpire {
		expiry = keys.Expires
	}
	return identity{keys, loaded.Region}, expiry, nil
}

func (c Config) load(ctx context.Context, clusterRegion string) (aws.Config, error) {
	// Credentials are fetched minutes apart, and nothing would close an idle connection.
	client := awshttp.NewBuildableClient().WithTimeout(requestTimeout).WithTransportOptions(func(t *http.Transport) { t.DisableKeepAlives = true })
	loaded, err := config.LoadDefaultConfig(ctx,
		config.WithHTTPClient(client), config.WithLogger(logging.Nop{}), config.WithDefaultRegion(clusterRegion),
		config.WithSharedConfigProfile(c.Profile), config.WithCredentialsProvider(c.Credentials),
		config.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, defaultSessionName)
		}),
		config.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
			o.RoleSessionName = cmp.Or(o.RoleSessionName, defaultSessionName)
		}))
	if c.Credentials != nil {
		loaded.Credentials = c.Credentials // The library's wrapper would hide the caller's context from it.
	}
	return loaded, err
}

func retrieve(ctx context.Context, provider aws.CredentialsProvider) (aws.Credentials, error) {
	keys, err := provider.Retrieve(ctx)
	switch {
	case err == nil && !keys.HasKeys():
		return keys, login.Refusal("the AWS credentials lack an access key id or a secret access key")
	case err == nil:
		return keys, nil
	case aws.IsCredentialsProvider(provider, (*ec2rolecreds.Provider)(nil)):
		// The instance is the chain's last resort, so on most machines this means that nothing is set.
		err = fmt.Errorf("there are no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
			"or give the pod, task or instance a role (%w)", err)
		if ctx.Err() == nil {
			err = login.Refusal("%w", err)
		}
		return keys, err
	}
	return keys, classify(ctx, fmt.Errorf("get AWS credentials: %w", err))
}

func (r Role) assume(ctx context.Context, loaded aws.Config, own aws.Credentials) (aws.Credentials, error) {
	client := sts.NewFromConfig(loaded, func(o *sts.Options) {
		o.Credentials = credentials.StaticCredentialsProvider{Value: own}
		o.Region = cmp.Or(r.STSRegion, o.Region)
		if r.FIPS {
			o.EndpointOptions.UseFIPSEndpoint = aws.FIPSEndpointStateEnabled
		}
	})
	keys, err := stscreds.NewAssumeRoleProvider(client, r.ARN, func(o *stscreds.AssumeRoleOptions) {
		o.RoleSessionName = cmp.Or(r.SessionName, defaultSessionName)
		o.Duration = time.Hour // That is STS's default, which every role allows.
		if r.ExternalID != "" {
			o.ExternalID = &r.ExternalID
		}
	}).Retrieve(ctx)
	if err != nil {
		return keys, classify(ctx, fmt.Errorf("assume the role %s: %w", r.ARN, err))
	}
	return keys, nil
}

// classify makes a refusal of what AWS's library would not try again.
func classify(ctx context.Context, err error) error {
	if ctx.Err() != nil || retry.NewStandard().IsErrorRetryable(err) {
		return err
	}
	return login.Refusal("%w", err)
}
