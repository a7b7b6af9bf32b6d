package terraform_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/plumbline-cni/plumbline/internal/cluster"
	"github.com/plumbline-cni/plumbline/internal/convert"
	"github.com/plumbline-cni/plumbline/internal/convert/terraform"
)

// OpenTofu and the real providers made these from the folders beside them, with no cloud behind.
const eksPlan, gkePlan = "testdata/eks-plan.json", "testdata/gke-plan.json"

func contents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestPlansOfRealProviders(t *testing.T) {
	expect(t, `name shop on aws [10.0.0.0/16]
		subnet db egress none
		subnet private-1 egress nat-gateway
		subnet public-eu-west-1b egress internet-gateway
		peer tools [10.9.0.0/16] from [private-0] back [10.0.0.0/16]
		peer tgw-0123456789abcdef0 [192.168.0.0/16] from [public-eu-west-1a public-eu-west-1b]
		endpoint s3 gateway [private-0 private-1]
		endpoint sts interface [private-1]
		pool workers in [private-0 private-1] count 6 type m5.large
		pool edge in [public-eu-west-1a] count 2 type c5.xlarge public unset hops 1
		error wrong-dns
		error no-public-address
		!unknown`, eksPlan)
	expect(t, `subnet nodes ranges [10.0.0.0/20], nat for [10.0.0.0/20]
		subnet batch egress nat-gateway
		endpoint googleapis gateway [nodes]
		pool workers in [nodes] count 12 type unset public false
		pool workers pods gke gcp-alias [10.4.0.0/14]/26 max 32
		warning config-unread
		warning config-undeliverable
		!unknown`, gkePlan)
}

func TestFindingsPointIntoTheFile(t *testing.T) {
	for path, want := range map[string]map[string]string{
		eksPlan: {"wrong-dns": `"user_data":`, "no-public-address": `"configuration_values":`},
		gkePlan: {"config-unread": `"config":`, "config-undeliverable": "{"},
	} {
		var result struct {
			Findings []struct {
				ID       string
				Position cluster.Pos
			}
		}
		_, out, _ := run("check", "-o", "json", path)
		if err := json.Unmarshal([]byte(out), &result); err != nil || len(result.Findings) != len(want) {
			t.Fatalf("%v: %s", err, out)
		}
		lines := strings.Split(string(contents(t, path)), "\n")
		for _, f := range result.Findings {
			if there := lines[f.Position.Line-1][f.Position.Column-1:]; !strings.HasPrefix(there, want[f.ID]) {
				t.Errorf("%s stands at %.40s", f.ID, there)
			}
		}
	}
}

// The second canary is the start of the user data, as base64.
var canary = regexp.MustCompile(`(?i)CANARY|IyEvYmluL2Jhc2gK`)

func TestNoSecretReachesAnyOutput(t *testing.T) {
	for _, path := range []string{eksPlan, gkePlan} {
		if len(canary.FindAll(contents(t, path), -1)) < 10 {
			t.Fatalf("%s has lost its canaries", path)
		}
		commands := [][]string{{"import"}, {"import", "-o", "json"}, {"explain", "--from", "pod", "--to", "dns"}, {"diff", gkePlan}}
		for _, format := range []string{"text", "json", "sarif", "github", "markdown", "html"} {
			commands = append(commands, []string{"check", "-o", format})
		}
		for _, command := range commands {
			if code, out, errs := run(append(command, path)...); code == 2 || canary.MatchString(out+errs) {
				t.Errorf("%v %s: exit %d\n%s%s", command, path, code, out, errs)
			}
		}
		for _, target := range []string{"gke", "nodeadm", "aws-node", "ip-masq-agent", "kops"} {
			if _, out, errs := run("render", target, "--force", path); out+errs == "" || canary.MatchString(out+errs) {
				t.Errorf("render %s %s:\n%s%s", target, path, out, errs)
			}
		}
	}
}

func TestSensitiveValuesAreNotShown(t *testing.T) {
	own := regexp.MustCompile(`shop|10\.[0489]\.\d+\.0/(14|16|20)|172\.21\.|192\.168\.0\.0|tgw-0|m5\.large|172\.16\.0\.0/28`)
	for _, path := range []string{eksPlan, gkePlan} {
		var top object
		if err := json.Unmarshal(contents(t, path), &top); err != nil {
			t.Fatal(err)
		}
		for _, change := range top["resource_changes"].([]any) {
			change.(object)["change"].(object)["after_sensitive"] = true
		}
		data, err := json.Marshal(top)
		if err != nil {
			t.Fatal(err)
		}
		hidden := write(t, "plan.json", data)
		for _, command := range []string{"check", "import"} {
			if _, out, _ := run(command, path); command == "import" && !own.MatchString(out) {
				t.Fatalf("the plain plan shows none of its values:\n%s", out)
			}
			if code, out, errs := run(command, hidden); code == 2 || own.MatchString(out+errs) {
				t.Errorf("%s %s: exit %d, %q\n%s%s", command, path, code, own.FindString(out+errs), out, errs)
			}
		}
	}
}

func TestFilesThatAreRefused(t *testing.T) {
	whole := string(contents(t, eksPlan))
	cases := map[string]string{
		"PK\x03\x04CANARY": "show -json",
		`{"version": 4, "terraform_version": "1.9.0", "serial": 1, "lineage": "x", "resources": ["CANARY"]}`: "raw Terraform state.*\n.*show -json",
		`{"serial": 1, "lineage": "x", "encrypted_data": "CANARY"}`:                                          "raw Terraform state",
		`{"@level": "info", "@module": "tofu.ui"}` + "\n" + `{"@message": "CANARY"}`:                         "is the log.*\n.*show -json",
		"Terraform will perform the following actions:\n  + password: [CANARY":                               "printed for people.*\n.*show -json",
		"[command]terraform show -json CANARY\n" + whole:                                                     "other text stands before",
		whole + "::debug::stdout: CANARY":                                                                    ":2:1: other text follows",
		strings.Replace(whole, `"CANARY-token"`, `CANARY-token`, 1):                                          `:1:\d+: the Terraform JSON is damaged here`,
		strings.Replace(whole, `"errored":false`, `"errored":true`, 1):                                       "planning failed",
		`{"format_version": "2.CANARY", "values": {}}`:                                                       "version .* is not known",
		`{"format_version": "1.0", "planned_values": "CANARY"}`:                                              "planned_values does not have the form",
		`{"format_version": "1.0", "values": ` + strings.Repeat("[", 20_000):                                 "damaged",
	}
	// Cuts fall in keys, strings, escapes, numbers and words.
	for _, mark := range []string{`CANARY-tok`, `:fal`, `\`, `"max_size":6`, `"resource_changes"`, `"errored":false`} {
		cut := whole[:strings.Index(whole, mark)+len(mark)]
		cases[cut], cases[cut+"\r\n"] = fmt.Sprintf(":1:%d: .*cut off", len(cut)+1), "cut off"
	}
	for text, want := range cases {
		code, out, errs := run("check", write(t, "f", []byte(text)))
		if code != 2 || out != "" || canary.MatchString(errs) || !regexp.MustCompile(want).MatchString(errs) {
			t.Errorf("%.60q…%q: exit %d, want %q in\n%s", text, text[max(0, len(text)-20):], code, want, errs)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(plan(f, newVPC+newEKS+viaNAT))
	f.Add(plan(f, existingVPC))
	f.Add(plan(f, newGKE+gkeWith("wide", privateNodes)+configMap("'nonMasqueradeCIDRs: [10.0.0.0/12]'")+nat+"ALL_SUBNETWORKS_ALL_IP_RANGES}"))
	f.Add(contents(f, eksPlan))
	f.Add(contents(f, gkePlan))
	format := terraform.Formats()[0]
	f.Fuzz(func(t *testing.T, data []byte) {
		if !format.IsFile(data) {
			return
		}
		read := format.Read([]convert.Source{{File: "f", Data: data}})
		for _, p := range read.Problems {
			if canary.MatchString(p.Error()) || p.Pos.Line < 1 || p.Pos.Line > 1+bytes.Count(data, []byte("\n")) {
				t.Errorf("bad problem: %v", p)
			}
		}
		_, _ = cluster.Resolve(cluster.Merge(read.Fallback, read.Description)) // it may refuse, but not crash
	})
}

// Bytes that are changed at random seldom stay JSON, so this swaps whole values of a plan for others of it.
func FuzzValues(f *testing.F) {
	plans := [][]byte{contents(f, eksPlan), contents(f, gkePlan)}
	scalar := regexp.MustCompile(`"(?:[^"\\]|\\.)*"|true|false|null|\[\]|\{\}|\d+`)
	places := [][][]int{scalar.FindAllIndex(plans[0], -1), scalar.FindAllIndex(plans[1], -1)}
	f.Add(false, []byte("\x01\x10\x02\x20\x03\x30\x00\x40"))
	f.Add(true, []byte("\x00\x50\x01\x60\x02\x70\x00\x80"))
	f.Fuzz(func(t *testing.T, gke bool, swaps []byte) {
		which := map[bool]int{true: 1}[gke]
		original, at := plans[which], places[which]
		instead := map[int]int{}
		for ; len(swaps) >= 4; swaps = swaps[4:] {
			instead[(int(swaps[0])<<8|int(swaps[1]))%len(at)] = (int(swaps[2])<<8 | int(swaps[3])) % len(at)
		}
		var data []byte
		done := 0
		for i, place := range at {
			// A key must stay a string.
			if j, ok := instead[i]; ok && (original[place[1]] != ':' || original[at[j][0]] == '"') {
				data, done = append(append(data, original[done:place[0]]...), original[at[j][0]:at[j][1]]...), place[1]
			}
		}
		if code, _, errs := run("check", write(t, "f", append(data, original[done:]...))); code == 2 && errs == "" {
			t.Error("refused without a word")
		}
	})
}
