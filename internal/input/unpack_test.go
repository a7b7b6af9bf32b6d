package input

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"strings"
	"testing"
)

func zipped(t *testing.T, text string) string {
	t.Helper()
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	if _, err := w.Write([]byte(text)); err != nil {
		t.Fatal(err)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestWrappingsAreTakenOff(t *testing.T) {
	text := header + "name: shop\n" + pods
	encoded := base64.StdEncoding.EncodeToString([]byte(zipped(t, text)))
	for name, wrapped := range map[string]string{
		"gzip":              zipped(t, text),
		"base64":            base64.StdEncoding.EncodeToString([]byte(text)),
		"both":              encoded,
		"in lines":          encoded[:40] + "\r\n" + encoded[40:] + "\r\n",
		"as JSON prints it": `"` + encoded + "\"\n",
		"after a mark":      "\ufeff" + encoded,
	} {
		if c := load(t, wrapped); c.Name.V != "shop" || c.Name.Pos.Line != 2 {
			t.Errorf("%s: got the name %q at %s", name, c.Name.V, c.Name.Pos)
		}
	}
}

func TestUnreadableFilesNameTheCauseAndTheFormats(t *testing.T) {
	for text, want := range map[string]string{
		"PK\x03\x04\x14\x00":                       "as a binary Terraform plan is",
		"\x7fELF\x02\x01\x01\x00":                  "this is a binary file",
		zipped(t, header+pods)[:30]:                "the gzip data is cut off",
		kopsCluster[:100]:                          "the file is cut off",
		"justoneverylongwordofletters":             "not in a known format",
		header + "pods: {cidrs: '${pod_cidr}'}":    "unrendered template",
		header + "pods:\n  cidrs: {{ .Values.x }}": "template",
		"{% if x %}\n" + header:                    "template",
	} {
		_, err := Load(files(text))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), formats()) {
			t.Errorf("%q: got %v, want %q and the formats", text, err, want)
		}
	}
}

func TestObjectsBesideAKnownOneAreNamed(t *testing.T) {
	const role = "apiVersion: rbac.authorization.k8s.io/v1\nkind: ClusterRole\n"
	c := load(t, role+"---\n"+header+pods)
	if got := strings.Join(c.Assumptions, "\n"); !strings.Contains(got, `"ClusterRole"`) {
		t.Errorf("the assumptions don't name the role:\n%s", got)
	}
	if _, err := Load(files(role, header+pods)); err != nil {
		t.Errorf("a file of nothing but a role is refused: %v", err)
	}
}
