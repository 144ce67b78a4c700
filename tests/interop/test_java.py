"""Java, Maven and Gradle under `developer`, with no added grant."""

from forge import TOKEN, Forge
from loopback import Certificates, knowing_the_names
from scratch import Scratch, output_of, text_of

TEMPORARY_FILE = """\
public class A {
    public static void main(String[] words) throws Exception {
        java.io.File file = java.io.File.createTempFile("sample", ".txt");
        System.out.println(file.delete() + " " + System.getProperty("user.home").equals(System.getenv("HOME")));
    }
}
"""

PARENT = "<groupId>acme</groupId><artifactId>parent</artifactId><version>{version}</version>"
POM = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"

GRADLE_BUILD = """\
apply plugin: 'java'
task answer(type: JavaExec) { classpath = sourceSets.main.runtimeClasspath; main = 'A' }
"""


def parent_pom(version: str) -> str:
    return POM.format(PARENT.format(version=version))


def write_child_pom(user: Scratch, version: str) -> None:
    parent = f"<parent>{PARENT.format(version=version)}<relativePath/></parent>"
    user.write("pom.xml", POM.format(f"{parent}<artifactId>child</artifactId>"))


def test_java_and_debians_maven_run(scratch: Scratch) -> None:
    scratch.write("A.java", TEMPORARY_FILE)
    scratch.write("pom.xml", parent_pom("1"))

    result = scratch.shell("java A.java && mvn -v && mvn -B -o validate")

    assert output_of(result).startswith("true true\n")
    assert "BUILD SUCCESS" in output_of(result)
    assert "Fix" not in text_of(result)


def test_maven_finds_offline_what_the_user_has_installed_and_leaves_it_alone(scratch: Scratch) -> None:
    installed = scratch.write_home(
        ".m2/repository/acme/parent/1-SNAPSHOT/parent-1-SNAPSHOT.pom", parent_pom("1-SNAPSHOT")
    )
    mirror = "<mirror><id>all</id><url>https://other.test/</url><mirrorOf>*</mirrorOf></mirror>"
    scratch.write_home(".m2/settings.xml", f"\ufeff<settings><mirrors>{mirror}</mirrors></settings>")
    write_child_pom(scratch, "1-SNAPSHOT")

    assert "BUILD SUCCESS" in output_of(scratch.shell("mvn -B -o validate"))

    scratch.shell(f"python3 -c \"open('{installed}', 'w')\"")
    assert list(installed.parent.iterdir()) == [installed]
    assert installed.read_text() == parent_pom("1-SNAPSHOT")


def test_maven_uses_the_users_mirror_and_never_sees_its_login(
    scratch: Scratch, forge: Forge, certificates: Certificates
) -> None:
    path = "/maven/acme/parent/1/parent-1.pom"
    forge.pages[path] = parent_pom("1").encode()
    scratch.write_home(
        ".m2/settings.xml",
        f"""<settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
          <servers><server><id>acme</id><username>ada</username><password>{TOKEN}</password></server></servers>
          <mirrors><!-- {TOKEN} -->
            <mirror><id>acme</id><url>{forge.url}/maven</url><mirrorOf>*</mirrorOf></mirror>
          </mirrors>
          <profiles><profile><id>sign</id>
            <properties><gpg.passphrase>{TOKEN}</gpg.passphrase></properties>
          </profile></profiles>
        </settings>""",
    )
    write_child_pom(scratch, "1")
    user = knowing_the_names(scratch).with_env(SSL_CERT_FILE=certificates.authority)

    output = output_of(user.shell("mvn -B validate && rev ~/.m2/settings.xml"))

    assert "BUILD SUCCESS" in output
    assert path in forge.logged_in_paths()
    assert "ngis" in output
    assert TOKEN[::-1] not in output


def test_gradle_builds_and_runs_and_leaves_no_daemon(scratch: Scratch) -> None:
    scratch.write("build.gradle", GRADLE_BUILD)
    scratch.write("src/main/java/A.java", TEMPORARY_FILE)
    scratch.write_home(".gradle/gradle.properties", f"org.gradle.daemon=true\nossrhPassword={TOKEN}\n")

    result = scratch.shell("gradle --offline -q answer && rev ~/.gradle/gradle.properties")

    assert "true true\n" in output_of(result)
    assert TOKEN[::-1] not in output_of(result)
    assert "job" not in text_of(result)
    assert [path.name for path in (scratch.home / ".gradle").iterdir()] == ["gradle.properties"]
