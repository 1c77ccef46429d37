package mskiam_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/goleak"

	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
	"github.com/ottla/ottla/sasl/mskiam"
)

// Nothing dials this address. It is only signed.
const broker = "b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com:9098"

// TestMain keeps every test from the machine's own credentials, from the instance's metadata and from AWS.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			must(0, os.Unsetenv(name))
		}
	}
	nowhere := httptest.NewServer(http.NotFoundHandler())
	nowhere.Close()
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL_STS": nowhere.URL, "AWS_MAX_ATTEMPTS": "1",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		// Whatever request is not for loopback after all ends at a port that is closed.
		"HTTPS_PROXY": nowhere.URL, "HTTP_PROXY": nowhere.URL, "NO_PROXY": "", "no_proxy": "",
	} {
		must(0, os.Setenv(name, value))
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return nil, errors.New("these tests look up no names")
	}}
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func setFile(t *testing.T, variable, text string) string {
	file := filepath.Join(t.TempDir(), "file")
	must(0, os.WriteFile(file, []byte(text), 0o600))
	t.Setenv(variable, file)
	return file
}

func setKeys(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "ENVKEY")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
}

func profile(name, key string) string {
	return fmt.Sprintf("[%s]\naws_access_key_id=%s\naws_secret_access_key=made-up-secret\n", name, key)
}

func firstMessage(m sasl.Mechanism, addr string) ([]byte, error) {
	exchange, err := m.Start(context.Background(), addr)
	if err != nil {
		return nil, err
	}
	message, _, err := exchange(context.Background(), nil)
	return message, err
}

// signedWith returns the key and the region of a login, as in "KEY eu-west-1".
func signedWith(m sasl.Mechanism, addr string) string {
	message, err := firstMessage(m, addr)
	if err != nil {
		return err.Error()
	}
	var fields map[string]string
	if token, isBearer := strings.CutPrefix(string(message), "n,,\x01auth=Bearer "); isBearer {
		signed := must(url.Parse(string(must(base64.RawURLEncoding.DecodeString(strings.TrimRight(token, "\x01"))))))
		fields = map[string]string{"x-amz-credential": signed.Query().Get("X-Amz-Credential")}
	} else {
		must(0, json.Unmarshal(message, &fields))
	}
	scope := strings.Split(fields["x-amz-credential"], "/")
	return scope[0] + " " + scope[2]
}

// sts stands in for AWS's Security Token Service.
type sts struct {
	mu     sync.Mutex
	life   time.Duration
	status int
	asked  []string
}

func startSTS(t *testing.T, life time.Duration) *sts {
	s := &sts{life: life}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL)
	return s
}

func (s *sts) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	signer := regexp.MustCompile(`.*Credential=(\w+)/\d+/([\w-]+).*`).ReplaceAllString(r.Header.Get("Authorization"), "$1 $2")
	s.asked = append(s.asked, strings.Join(strings.Fields(signer+" "+r.FormValue("RoleArn")+" "+r.FormValue("RoleSessionName")+" "+r.FormValue("ExternalId")), " "))
	if s.status != 0 {
		w.WriteHeader(s.status)
		fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>", strings.ReplaceAll(http.StatusText(s.status), " ", ""))
		return
	}
	fmt.Fprintf(w, `<%[1]sResponse><%[1]sResult><Credentials><AccessKeyId>ROLEKEY%[2]d</AccessKeyId><SecretAccessKey>made-up-secret</SecretAccessKey>
<SessionToken>token</SessionToken><Expiration>%[3]s</Expiration></Credentials></%[1]sResult></%[1]sResponse>`,
		r.FormValue("Action"), len(s.asked), time.Now().Add(s.life).UTC().Format(time.RFC3339))
}

func (s *sts) requests() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.asked, "; ")
}

func load(t *testing.T, text string) sasl.Mechanism {
	file := filepath.Join(t.TempDir(), "client.properties")
	must(0, os.WriteFile(file, []byte(text), 0o600))
	cfg, err := clientconfig.Load(clientconfig.File(file))
	if err != nil {
		t.Fatal(err)
	}
	if printed := fmt.Sprintf("%+v %#v %s", cfg, cfg.Client.SASL, must(json.Marshal(cfg.Client.SASL))); strings.Contains(printed, "made-up-secret") {
		t.Errorf("a secret is in %s", printed)
	}
	return cfg.Client.SASL
}

// These are the two files of AWS's guide, with room for options.
const (
	javasIAM = `security.protocol=SASL_SSL
sasl.mechanism=AWS_MSK_IAM
sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required %s;
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler
`
	javasBearer = `security.protocol=SASL_SSL
sasl.mechanism=OAUTHBEARER
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required %s;
sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
`
)

func TestJavasFilesLogInAsJavasLibraryWould(t *testing.T) {
	setKeys(t)
	setFile(t, "AWS_SHARED_CREDENTIALS_FILE", profile("billing", "PROFILEKEY"))
	setFile(t, "AWS_CONFIG_FILE", "[profile chained]\nrole_arn=arn:chained\nsource_profile=billing\n")
	for options, want := range map[string]struct{ key, asked string }{
		"": {"ENVKEY", ""},
		`awsProfileName="billing" awsDebugCreds=true`:  {"PROFILEKEY", ""},
		`awsProfileName="billing" awsRoleArn="arn:r"`:  {"PROFILEKEY", ""},
		`awsProfileName="chained"`:                     {"ROLEKEY1", "PROFILEKEY eu-west-1 arn:chained aws-msk-iam-auth"},
		`awsRoleArn="arn:r" awsRoleExternalId="extra"`: {"ROLEKEY1", "ENVKEY eu-west-1 arn:r aws-msk-iam-auth extra"},
		`awsRoleArn="arn:r" awsRoleSessionName="app" awsStsRegion="us-west-2" awsRoleAccessKeyId="OWNKEY" awsRoleSecretAccessKey="made-up-secret"`: {"ROLEKEY1", "OWNKEY us-west-2 arn:r app"},
	} {
		for mechanism, file := range map[string]string{"AWS_MSK_IAM": javasIAM, "OAUTHBEARER": javasBearer} {
			service, m := startSTS(t, time.Hour), load(t, fmt.Sprintf(file, options))
			signedWith(m, broker) // The second login must ask for nothing more.
			if got := signedWith(m, broker); m.Name() != mechanism || got != want.key+" eu-west-1" || service.requests() != want.asked {
				t.Errorf("%s with %s: signed by %s after asking %q; want %+v", m, options, got, service.requests(), want)
			}
		}
	}
}

// A broker hangs up on a login that is renewed under another session name.
func TestAWebIdentityKeepsItsSessionNameWhenItIsRenewed(t *testing.T) {
	setFile(t, "AWS_WEB_IDENTITY_TOKEN_FILE", "a.b.c")
	t.Setenv("AWS_ROLE_ARN", "arn:pod")
	service, m := startSTS(t, -time.Second), mskiam.New(mskiam.Config{})
	got := signedWith(m, broker) + ", " + signedWith(m, broker)
	if got != "ROLEKEY1 eu-west-1, ROLEKEY2 eu-west-1" || service.requests() != "arn:pod aws-msk-iam-auth; arn:pod aws-msk-iam-auth" {
		t.Errorf("signed by %s after asking %q", got, service.requests())
	}
}

func TestCredentialsAreRenewedBeforeTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issued := 0
		m := mskiam.New(mskiam.Config{Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			issued++
			return aws.Credentials{AccessKeyID: fmt.Sprint("KEY", issued), SecretAccessKey: "s", CanExpire: true, Expires: time.Now().Add(time.Hour)}, nil
		})})
		for _, want := range []string{"KEY1", "KEY1", "KEY2"} {
			if got := signedWith(m, broker); got != want+" eu-west-1" {
				t.Errorf("at %v: signed by %s; want %s", time.Now(), got, want)
			}
			time.Sleep(22 * time.Minute)
		}
	})
}

func TestKeysThatAreReplacedInTheSharedFileAreUsed(t *testing.T) {
	file := setFile(t, "AWS_SHARED_CREDENTIALS_FILE", "")
	synctest.Test(t, func(t *testing.T) {
		m := mskiam.New(mskiam.Config{})
		for _, key := range []string{"FIRST", "SECOND"} {
			must(0, os.WriteFile(file, []byte(profile("default", key)), 0o600))
			if got := signedWith(m, broker); got != key+" eu-west-1" {
				t.Errorf("signed by %s; want %s", got, key)
			}
			time.Sleep(10 * time.Second)
		}
	})
}

func TestTheRegionIsTheBrokersUnlessItsNameHasNone(t *testing.T) {
	setKeys(t)
	t.Setenv("AWS_REGION", "sa-east-1")
	for host, want := range map[string]string{
		"b-2.us-east-1-copy.x.c3.kafka.ap-southeast-2.amazonaws.com": "ap-southeast-2",
		"boot-x.c1.kafka-serverless.us-gov-west-1.amazonaws.com":     "us-gov-west-1",
		"B-1.A.KAFKA.CN-NORTH-1.AMAZONAWS.COM.CN.":                   "cn-north-1",
		"b-1.a.kafka.zz-newplace-12.amazonaws.com":                   "zz-newplace-12",
		"kafka-eu-central-1.example.test":                            "eu-central-1",
		"my-broker-1.example.test":                                   "sa-east-1",
		"[::1]":                                                      "sa-east-1",
	} {
		if got := signedWith(mskiam.New(mskiam.Config{}), host+":9098"); got != "ENVKEY "+want {
			t.Errorf("%s: signed by %s; want %s", host, got, want)
		}
	}
	if got := signedWith(load(t, "security.protocol=SASL_SSL\nsasl.mechanism=AWS_MSK_IAM\nsasl.aws.region=il-central-1"), broker); got != "ENVKEY il-central-1" {
		t.Errorf("with a region that is set: signed by %s", got)
	}
}

func TestAMistakeIsFinalAndAnOutageIsNot(t *testing.T) {
	check := func(cfg mskiam.Config, addr string, final bool, says string) {
		t.Helper()
		_, err := firstMessage(mskiam.New(cfg), addr)
		if text := fmt.Sprint(err); errors.Is(err, protocol.ErrSASLAuthenticationFailed) != final || !strings.Contains(text, says) || strings.Contains(text, "made-up-secret") {
			t.Errorf("%v: got %v; want %q, final: %t", cfg, err, says, final)
		}
	}
	check(mskiam.Config{}, broker, true, "there are no AWS credentials: set AWS_PROFILE")
	setKeys(t)
	check(mskiam.Config{Profile: "gone"}, broker, true, "gone")
	check(mskiam.Config{}, "127.0.0.1:9098", true, "set AWS_REGION")
	withRole := mskiam.Config{Role: mskiam.Role{ARN: "arn:r"}}
	check(withRole, broker, false, "assume the role arn:r")
	for status, final := range map[int]bool{http.StatusForbidden: true, http.StatusServiceUnavailable: false} {
		startSTS(t, time.Hour).status = status
		check(withRole, broker, final, fmt.Sprint(status))
	}
}

func TestOnlyMSKsAnswerEndsALogin(t *testing.T) {
	setKeys(t)
	for answer, accepted := range map[string]bool{`{"version":"2020_10_22","request-id":"1"}`: true, `{"version":"1"}`: false, "": false} {
		exchange := must(mskiam.New(mskiam.Config{}).Start(t.Context(), broker))
		_, _, _ = exchange(t.Context(), nil)
		if _, done, err := exchange(t.Context(), []byte(answer)); done != accepted || (err == nil) != accepted {
			t.Errorf("%q: got %t, %v", answer, done, err)
		}
	}
}
