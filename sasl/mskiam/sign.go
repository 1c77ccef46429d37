package mskiam

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/ottla/ottla/internal/login"
)

const (
	messageVersion = "2020_10_22"
	userAgent      = "ottla"
	// emptyBodyHash is the SHA-256 of no bytes.
	emptyBodyHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
)

// A signer signs a request for the action kafka-cluster:Connect, which is all that a login consists of.
type signer struct {
	cfg   Config
	cache *login.Cache[identity]
}

func newSigner(cfg Config) signer { return signer{cfg, login.NewCache[identity]()} }

// message returns what AWS_MSK_IAM sends: the signed request's parameters, as JSON.
func (s signer) message(ctx context.Context, host string) ([]byte, error) {
	keys, region, err := s.keysFor(ctx, host)
	if err != nil {
		return nil, err
	}
	signed, err := presign(ctx, keys, region, host)
	if err != nil {
		return nil, err
	}
	fields := map[string]string{"version": messageVersion, "user-agent": userAgent, "host": host}
	for name, values := range signed.Query() {
		fields[strings.ToLower(name)] = values[0]
	}
	return json.Marshal(fields)
}

// token returns what OAUTHBEARER sends: the signed request's URL, in base64.
func (s signer) token(ctx context.Context, host string) (string, error) {
	keys, region, err := s.keysFor(ctx, host)
	if err != nil {
		return "", err
	}
	signed, err := presign(ctx, keys, region, "kafka."+region+".amazonaws.com")
	if err != nil {
		return "", err
	}
	return base64.RawURLEncoding.EncodeToString([]byte(signed.String() + "&User-Agent=" + userAgent)), nil
}

func (s signer) keysFor(ctx context.Context, host string) (keys aws.Credentials, region string, err error) {
	region = cmp.Or(s.cfg.Region, regionOf(host))
	found, err := s.cache.Get(ctx, func(ctx context.Context, _ identity) (identity, time.Time, error) {
		return s.cfg.findIdentity(ctx, region)
	})
	if err != nil {
		return keys, "", err
	}
	region = cmp.Or(region, found.region)
	if region == "" {
		return keys, "", errNoRegion
	}
	return found.keys, region, nil
}

func presign(ctx context.Context, keys aws.Credentials, region, host string) (*url.URL, error) {
	query := url.Values{"Action": {"kafka-cluster:Connect"}, "X-Amz-Expires": {"900"}}
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	request := &http.Request{Method: http.MethodGet, Header: http.Header{}, URL: &url.URL{Scheme: "https", Host: host, Path: "/", RawQuery: query.Encode()}}
	signed, _, err := v4.NewSigner().PresignHTTP(ctx, keys, request, emptyBodyHash, "kafka-cluster", region, time.Now())
	if err != nil {
		return nil, err
	}
	return url.Parse(signed)
}

var (
	// In one of AWS's own names the region comes just before the domain, and may be newer than this code.
	regionInAWSName = regexp.MustCompile(`\.([a-z]+(?:-[a-z]+)+-\d+)\.(?:amazonaws\.com(?:\.cn)?|amazonaws\.eu|api\.aws|on\.aws)\.?$`)
	// A name of the user's own may have a region anywhere. The last is taken.
	regionInAnyName = regexp.MustCompile(`.*\b((?:af|ap|ca|cn|eu|il|me|mx|sa|us)(?:-gov|-iso[a-z]?)?-(?:north|south|east|west|central)+-\d)\b`)
)

// regionOf returns the region in a broker's host name, or "".
func regionOf(host string) string {
	for _, pattern := range []*regexp.Regexp{regionInAWSName, regionInAnyName} {
		if match := pattern.FindStringSubmatch(strings.ToLower(host)); match != nil {
			return match[1]
		}
	}
	return ""
}
