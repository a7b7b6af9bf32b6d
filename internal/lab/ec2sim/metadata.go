package ec2sim

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plumbline-cni/plumbline/internal/cluster"
)

// keyPrefix and an instance's ID make the access key of its role.
const keyPrefix = "LAB"

// Env points the SDK at an endpoint and a metadata service, both URLs, and away from the machine's own AWS settings.
// Its credentials and region then come from the metadata service, as on a node.
func Env(endpoint, metadata string) []string {
	env := []string{
		"AWS_ENDPOINT_URL_EC2=" + endpoint, "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + metadata, "AWS_EC2_METADATA_DISABLED=false",
		"AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
	}
	for _, name := range []string{
		"REGION", "DEFAULT_REGION", "PROFILE", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "CA_BUNDLE",
		"WEB_IDENTITY_TOKEN_FILE", "CONTAINER_CREDENTIALS_FULL_URI", "CONTAINER_CREDENTIALS_RELATIVE_URI",
	} {
		env = append(env, "AWS_"+name+"=")
	}
	return env
}

// Metadata returns an instance's metadata service, which insists on IMDSv2.
func (c *Cloud) Metadata(instance string) http.Handler {
	const lifetime = "X-Aws-Ec2-Metadata-Token-Ttl-Seconds"
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var lines []string
		switch token := "token-of-" + instance; {
		case r.Method == http.MethodPut && r.URL.Path == "/latest/api/token":
			if seconds, _ := strconv.Atoi(r.Header.Get(lifetime)); seconds < 1 || seconds > 21600 {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			w.Header().Set(lifetime, r.Header.Get(lifetime))
			lines = []string{token}
		case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
			w.WriteHeader(http.StatusUnauthorized)
			return
		default:
			lines = c.items(instance)[strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/latest/"), "meta-data/")]
		}
		if len(lines) == 0 {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, strings.Join(lines, "\n")) // a client that left needs no answer
	})
}

func (c *Cloud) items(instance string) map[string][]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	in := c.instances[instance]
	if in == nil {
		return nil
	}
	seen := slices.DeleteFunc(c.seen(c.faults.lag.Metadata), func(e *ENI) bool { return e.Instance != instance })
	items := map[string][]string{
		"instance-id": {in.ID}, "instance-type": {in.Type}, "placement/region": {Region}, "placement/availability-zone": {in.zone},
		"services/domain": {"amazonaws.com"}, "iam/security-credentials/": {"node"},
		"iam/security-credentials/node": {fmt.Sprintf(`{"Code": "Success", "AccessKeyId": %q, "SecretAccessKey": "lab-secret", "Token": "lab-session", "Expiration": %q}`,
			keyPrefix+in.ID, time.Now().Add(6*time.Hour).UTC().Format(time.RFC3339))},
		"dynamic/instance-identity/document": {fmt.Sprintf(`{"accountId": %q, "region": %q, "availabilityZone": %q, "instanceId": %q, "instanceType": %q}`,
			Account, Region, in.zone, in.ID, in.Type)},
	}
	add := func(path string, ranges []netip.Prefix) {
		for _, p := range ranges {
			items[path] = append(items[path], spell(p))
		}
	}
	const macs = "network/interfaces/macs/"
	for _, e := range seen {
		dir := macs + e.MAC.String() + "/"
		items[macs] = append(items[macs], e.MAC.String()+"/")
		items[dir+"device-number"], items[dir+"network-card"] = []string{strconv.Itoa(e.Device)}, []string{"0"}
		items[dir+"interface-id"], items[dir+"subnet-id"], items[dir+"vpc-id"] = []string{e.ID}, []string{e.Subnet}, []string{VPC}
		items[dir+"security-group-ids"], items[dir+"owner-id"] = e.Groups, []string{Account}
		subnet, _ := c.subnet(e.Subnet) // the ENI was made in it
		for _, f := range cluster.Families() {
			own := e.Addresses(f)
			add(dir+cluster.Pick(f, "local-ipv4s", "ipv6s"), own)
			add(dir+cluster.Pick(f, "ipv4-prefix", "ipv6-prefix"), e.Prefixes(f))
			add(dir+cluster.Pick(f, "subnet-ipv4-cidr-block", "subnet-ipv6-cidr-blocks"), f.Ranges(subnet.CIDRs))
			add(dir+cluster.Pick(f, "vpc-ipv4-cidr-blocks", "vpc-ipv6-cidr-blocks"), f.Ranges(c.config.CIDRs))
			if e.Device == 0 && len(own) > 0 {
				items["mac"] = []string{e.MAC.String()}
				add(cluster.Pick(f, "local-ipv4", "ipv6"), own[:1])
			}
		}
	}
	slices.Sort(items[macs])
	return items
}
