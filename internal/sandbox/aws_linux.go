package sandbox

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// The mock instance's region, and its role's credentials.
const (
	AWSRegion       = "eu-north-1"
	AWSSecretKey    = "mock-secret-key"
	AWSSessionToken = "mock-session-token"
	awsKeyID        = "MOCKKEYID"
)

// An AWS is a mock of EKS, STS and an instance's metadata service, on a host's loopback.
type AWS struct {
	metadata *Metadata
	url      string

	mu       sync.Mutex
	describe func(call int) (status int, body any)
	calls    []time.Time
}

// AWS makes the host an instance with a role, whose metadata service has the items besides.
// describe answers DescribeCluster for the cluster "shop"; its calls count from one.
func (h *Host) AWS(items map[string]string, describe func(call int) (status int, body any)) *AWS {
	h.tb.Helper()
	all := map[string]string{
		"placement/region":          AWSRegion,
		"iam/security-credentials/": "node",
		"iam/security-credentials/node": fmt.Sprintf(`{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": %q, "Token": %q, "Expiration": %q}`,
			awsKeyID, AWSSecretKey, AWSSessionToken, time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339)),
	}
	maps.Copy(all, items)
	a := &AWS{metadata: h.Metadata(all), describe: describe}
	h.Must(func() error {
		server := httptest.NewServer(http.HandlerFunc(a.serve))
		h.tb.Cleanup(server.Close)
		a.url = server.URL
		return nil
	})
	return a
}

// Env points the SDK at the mocks, and away from the machine's own AWS settings.
func (a *AWS) Env() []string {
	env := append(a.metadata.Env(), "AWS_ENDPOINT_URL_EKS="+a.url, "AWS_ENDPOINT_URL_STS="+a.url,
		"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null")
	for _, name := range []string{
		"REGION", "DEFAULT_REGION", "PROFILE", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "CA_BUNDLE",
		"WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_FULL_URI", "CONTAINER_CREDENTIALS_RELATIVE_URI",
	} {
		env = append(env, "AWS_"+name+"=")
	}
	return env
}

// Described returns when DescribeCluster was called.
func (a *AWS) Described() []time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.calls)
}

func (a *AWS) serve(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.calls = append(a.calls, time.Now())
	var status int
	var body any
	switch scope := "/" + AWSRegion + "/eks/aws4_request"; {
	case !strings.Contains(r.Header.Get("Authorization"), scope) || r.Header.Get("X-Amz-Security-Token") != AWSSessionToken:
		status, body = AWSError(http.StatusForbidden, "UnrecognizedClientException", "not signed by the instance's role")
	case r.URL.Path != "/clusters/shop":
		status, body = AWSError(http.StatusNotFound, "ResourceNotFoundException", "No cluster found")
	default:
		status, body = a.describe(len(a.calls))
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// AWSError is a refusal, as an answer to DescribeCluster.
func AWSError(status int, code, message string) (int, any) {
	return status, map[string]string{"__type": code, "message": message}
}

// EKSCluster is an active cluster, as an answer to DescribeCluster. ca is PEM.
func EKSCluster(endpoint string, ca []byte, services string) (int, any) {
	network := map[string]string{"ipFamily": "ipv4", "serviceIpv4Cidr": services}
	if strings.Contains(services, ":") {
		network = map[string]string{"ipFamily": "ipv6", "serviceIpv6Cidr": services}
	}
	return http.StatusOK, map[string]map[string]any{"cluster": {
		"name": "shop", "status": "ACTIVE", "endpoint": endpoint,
		"certificateAuthority": map[string][]byte{"data": ca}, "kubernetesNetworkConfig": network,
	}}
}

// VerifyToken holds an EKS token to the rules of aws-iam-authenticator, and its
// signature to those of STS. It is written apart from the SDK that signs.
func (a *AWS) VerifyToken(token, cluster string) error {
	encoded, ok := strings.CutPrefix(token, "k8s-aws-v1.")
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || len(token) > 4096 {
		return errors.New("not an EKS token")
	}
	request, err := url.Parse(string(text))
	if err != nil || !strings.HasPrefix(string(text), a.url) {
		return errors.New("the token does not lead to STS")
	}
	query := request.Query()
	keys := "Action Version X-Amz-Algorithm X-Amz-Credential X-Amz-Date X-Amz-Expires X-Amz-Security-Token X-Amz-Signature X-Amz-SignedHeaders"
	if have := strings.Join(slices.Sorted(maps.Keys(query)), " "); have != keys {
		return fmt.Errorf("the token has the keys %s", have)
	}
	for key, want := range map[string]string{
		"Action": "GetCallerIdentity", "X-Amz-Expires": "60", "X-Amz-SignedHeaders": "host;x-k8s-aws-id", "X-Amz-Security-Token": AWSSessionToken,
	} {
		if query.Get(key) != want {
			return fmt.Errorf("the token's %s is wrong", key)
		}
	}
	signature, scope := query.Get("X-Amz-Signature"), strings.TrimPrefix(query.Get("X-Amz-Credential"), awsKeyID+"/")
	query.Del("X-Amz-Signature")
	canonical := fmt.Sprintf("GET\n/\n%s\nhost:%s\nx-k8s-aws-id:%s\n\nhost;x-k8s-aws-id\n%x", query.Encode(), request.Host, cluster, sha256.Sum256(nil))
	signed := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", query.Get("X-Amz-Date"), scope, sha256.Sum256([]byte(canonical)))
	key := []byte("AWS4" + AWSSecretKey)
	for _, part := range append(strings.Split(scope, "/"), signed) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	if hex.EncodeToString(key) != signature || !strings.HasSuffix(scope, "/"+AWSRegion+"/sts/aws4_request") {
		return errors.New("the token's signature is wrong")
	}
	return nil
}
