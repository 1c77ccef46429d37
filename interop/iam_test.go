package interop_test

import (
	"encoding/base64"
	"encoding/json"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/sasl"
	"github.com/ottla/ottla/sasl/mskiam"
)

// The keys are made up and static, so neither library has a reason to connect to anything.
func TestIAMSignsAsAWSsLibraryForJavaDoes(t *testing.T) {
	jars, err := kafkatest.IAMJars(testContext(t))
	if err != nil {
		t.Fatal(err)
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "") // That puts it back at the end.
			_ = os.Unsetenv(name)
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	const keyID, secret = "MADEUPKEYID", "made/up+secret"
	cases := [][3]string{
		{"b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com", "eu-west-1", ""},
		{"boot-x.c1.kafka-serverless.cn-north-1.amazonaws.com.cn", "cn-north-1", "made/up+session token=="},
	}
	args := []string{keyID, secret}
	for _, c := range cases {
		args = append(args, c[:]...)
	}
	out, err := kafkatest.JVM{Jars: jars}.Run(testContext(t), "", "testdata/IamMessages.java", args...)
	lines := strings.Split(strings.TrimSpace(out), "\n")
	if err != nil || len(lines) != 2*len(cases) {
		t.Fatalf("%v\n%s", err, out)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", keyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	for i, line := range lines {
		c, theirs := cases[i/2], signedFields(t, line)
		t.Setenv("AWS_SESSION_TOKEN", c[2])
		signedAt, err := time.Parse("20060102T150405Z", theirs["x-amz-date"]+theirs["X-Amz-Date"])
		if err != nil {
			t.Fatal(line, err)
		}
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(signedAt))
			exchange, err := []func(mskiam.Config) sasl.Mechanism{mskiam.New, mskiam.OAuthBearer}[i%2](mskiam.Config{}).Start(t.Context(), c[0]+":9098")
			if err != nil {
				t.Fatal(err)
			}
			message, _, _ := exchange(t.Context(), nil)
			if token, isBearer := strings.CutPrefix(string(message), "n,,\x01auth=Bearer "); isBearer {
				message, _ = base64.RawURLEncoding.DecodeString(strings.TrimRight(token, "\x01"))
			}
			t.Logf("%s", message)
			if diff := cmp.Diff(theirs, signedFields(t, string(message))); diff != "" {
				t.Errorf("Java's (-) and ours (+):\n%s", diff)
			}
		})
	}
}

// signedFields reads a message of JSON, or a URL. It keeps only the presence of the user agent.
func signedFields(t *testing.T, text string) map[string]string {
	fields := map[string]string{}
	if signed, err := url.Parse(text); err == nil && signed.Host != "" {
		fields["URL"] = signed.Scheme + "://" + signed.Host + strings.TrimSuffix(signed.Path, "/")
		for name := range signed.Query() {
			fields[name] = signed.Query().Get(name)
		}
	} else if err := json.Unmarshal([]byte(text), &fields); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	for name := range fields {
		if strings.EqualFold(name, "user-agent") {
			fields[name] = "any"
		}
	}
	return fields
}
