<?xml version="1.0" encoding="UTF-8"?>
<!-- Keycloak, the OpenID provider of the sign-in tests. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>lakepact.tests</groupId>
  <artifactId>keycloak</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.keycloak</groupId><artifactId>keycloak-quarkus-dist</artifactId><version>26.7.3</version>
      <type>tar.gz</type>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
  </dependencies>
</project>
